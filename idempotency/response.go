package idempotency

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
)

// A response is a whole answer, held back until it may be sent. Its exported fields are stored.
type response struct {
	Status int
	// Header has only what the handler changed, and no values for what it deleted.
	// Whatever runs before the middleware sets its own headers anew for a retry.
	Header http.Header
	Body   []byte

	// private has the headers that go to the first request alone.
	private http.Header
	// replayed means that it was read from the store.
	replayed bool
}

func (r *response) asksForRetry() bool {
	return r.Status >= http.StatusInternalServerError ||
		r.Status == http.StatusRequestTimeout || r.Status == http.StatusTooEarly || r.Status == http.StatusTooManyRequests
}

func (r *response) send(w http.ResponseWriter) {
	header := w.Header()
	maps.Copy(header, r.Header)
	maps.Copy(header, r.private)
	if r.Status != http.StatusNoContent && r.Status != http.StatusNotModified {
		header.Set("Content-Length", strconv.Itoa(len(r.Body)))
	}
	w.WriteHeader(r.Status)
	_, _ = w.Write(r.Body) // a client that has gone will retry
}

// A recorder is the handler's [http.ResponseWriter]. It has no Unwrap, through
// which a handler could reach the client before the commit.
type recorder struct {
	before, header http.Header
	res            response
	// room is how many more bytes may be stored. It is negative once there were too many.
	room int
}

func newRecorder(header http.Header, limit int) *recorder {
	return &recorder{before: header, header: header.Clone(), room: limit}
}

func (r *recorder) Header() http.Header { return r.header }

// Flush does nothing, but some handlers insist on being able to call it.
func (r *recorder) Flush() {}

func (r *recorder) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic("idempotency: invalid status " + strconv.Itoa(status)) // as net/http would, but before the commit
	}
	if r.res.Status != 0 || status < http.StatusOK {
		return
	}
	r.res = response{Status: status, Header: http.Header{}, private: http.Header{}}
	changed := r.header.Clone()
	for name, values := range r.before {
		if slices.Equal(changed[name], values) {
			delete(changed, name)
		} else if changed[name] == nil {
			changed[name] = nil
		}
	}
	for name, values := range changed {
		switch http.CanonicalHeaderKey(name) {
		case "Content-Length", "Transfer-Encoding", "Trailer":
		case "Set-Cookie", "Set-Cookie2", "Date", "Connection":
			r.res.private[name] = values
		default:
			r.res.Header[name] = values
			for _, value := range values {
				r.room -= len(name) + len(value)
			}
		}
	}
}

func (r *recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if r.room -= len(p); r.room < 0 {
		return 0, errTooLarge
	}
	r.res.Body = append(r.res.Body, p...)
	return len(p), nil
}

func (r *recorder) response() (*response, error) {
	r.WriteHeader(http.StatusOK)
	if r.room < 0 {
		return nil, errTooLarge
	}
	return &r.res, nil
}

// A refusalError is an answer of the middleware's own, in the form of RFC 9457.
type refusalError struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

func refuse(status int, detail string) *refusalError {
	return &refusalError{Title: http.StatusText(status), Status: status, Detail: detail}
}

func (e *refusalError) Error() string { return e.Detail }

func (e *refusalError) response() *response {
	body, _ := json.Marshal(e) // strings and a number
	header := http.Header{"Content-Type": {"application/problem+json"}}
	if e.Status == http.StatusConflict || e.Status == http.StatusServiceUnavailable {
		header.Set("Retry-After", "1")
	}
	return &response{Status: e.Status, Header: header, Body: body}
}
