package verify_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tillhook/tillhook/verify"
)

func incoming(body io.Reader, declared int64) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/", body)
	r.ContentLength = declared
	return r
}

func TestBodyIsReadExactlyUpToTheLimit(t *testing.T) {
	source := bytes.Repeat([]byte("0123456789a"), verify.MaxBody/10)
	for _, size := range []int{1, 4096, 4097, 65535, 65536, 65537, 300_000, verify.MaxBody, verify.MaxBody + 1} {
		for _, declared := range []int64{int64(size), -1} {
			got, err := verify.ReadRequest(httptest.NewRecorder(), incoming(iotest.HalfReader(bytes.NewReader(source[:size])), declared))
			if size > verify.MaxBody {
				if status, _ := verify.Refusal(err); status != http.StatusRequestEntityTooLarge {
					t.Errorf("%d bytes, declared %d: %v", size, declared, err)
				}
			} else if err != nil || !bytes.Equal(got.Body, source[:size]) {
				t.Errorf("%d bytes, declared %d: read otherwise (error: %v)", size, declared, err)
			}
		}
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestDeclaredLengthReservesNoMemory(t *testing.T) {
	var reads, largest int
	stalled := errors.New("the sender went quiet")
	body := readerFunc(func(p []byte) (int, error) {
		if reads, largest = reads+1, max(largest, cap(p)); reads == 20 {
			return 0, stalled
		}
		return len(p), nil
	})
	if _, err := verify.ReadRequest(httptest.NewRecorder(), incoming(body, verify.MaxBody+1)); !errors.Is(err, verify.ErrTooLarge) || reads > 0 {
		t.Errorf("declared oversize: %v after %d reads", err, reads)
	}
	_, err := verify.ReadRequest(httptest.NewRecorder(), incoming(body, verify.MaxBody))
	if status, _ := verify.Refusal(err); !errors.Is(err, stalled) || status != http.StatusBadRequest || largest > 64<<10 {
		t.Errorf("status %d, error %v, buffer of %d bytes", status, err, largest)
	}
}

func TestEncodedBodyIsRefused(t *testing.T) {
	for coding, want := range map[string]error{"gzip": verify.ErrMediaType, "identity, br": verify.ErrMediaType, "Identity": nil} {
		r := incoming(strings.NewReader("{}"), 2)
		r.Header.Set("Content-Encoding", coding)
		if _, err := verify.ReadRequest(httptest.NewRecorder(), r); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", coding, err, want)
		}
	}
}

func TestBodyTakenByEarlierMiddlewareHasItsOwnDiagnosis(t *testing.T) {
	drain := func(r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }
	cases := map[string]struct {
		earlier       func(*http.Request)
		body          string
		chunked, fine bool
	}{
		"drained":         {earlier: drain, body: "a=b"},
		"drained,chunked": {earlier: drain, body: "a=b", chunked: true},
		"partly-read":     {earlier: func(r *http.Request) { _, _ = r.Body.Read(make([]byte, 1)) }, body: "a=b"},
		"closed":          {earlier: func(r *http.Request) { r.Body.Close() }, body: "a=b"},
		"form-parsed":     {earlier: func(r *http.Request) { _ = r.ParseForm() }, body: "a=b"},
		"empty":           {earlier: drain, fine: true},
		"put-back": {earlier: func(r *http.Request) {
			_ = r.ParseForm()
			r.Body = io.NopCloser(strings.NewReader(r.PostForm.Encode()))
		}, body: "a=b", fine: true},
	}
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			cases[r.URL.Path[1:]].earlier(r)
			if _, err := verify.ReadRequest(w, r); err != nil {
				status, reason := verify.Refusal(err)
				http.Error(w, reason, status)
			}
		}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		t.Cleanup(server.Close)
		for name, c := range cases {
			var body io.Reader = strings.NewReader(c.body)
			if c.chunked {
				body = io.MultiReader(body)
			}
			response, err := server.Client().Post(server.URL+"/"+name, "application/x-www-form-urlencoded", body)
			must(t, err)
			response.Body.Close()
			want := http.StatusInternalServerError
			if c.fine {
				want = http.StatusOK
			}
			if response.StatusCode != want {
				t.Errorf("%s over %s: status %d, want %d", name, response.Proto, response.StatusCode, want)
			}
		}
	}
}
