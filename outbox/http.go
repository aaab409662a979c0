package outbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tillhook/tillhook/internal/retryafter"
	"github.com/tillhook/tillhook/internal/telemetry"
	"github.com/tillhook/tillhook/internal/webhooksig"
	"github.com/tillhook/tillhook/retry"
)

// maxReply is the most of a reply's body that is read.
const maxReply = 1 << 20

// HTTPConfig describes a destination that takes JSON over HTTP.
type HTTPConfig struct {
	// URL is where each operation's parameters are sent. It is required.
	URL string

	// Method defaults to POST.
	Method string

	// Header is added to every request, for credentials and the like.
	Header http.Header

	// Secret, if set, signs each request as Standard Webhooks does. It is "whsec_" and base64.
	Secret string

	// KeyWindow and Timeout become the [Destination]'s. Set KeyWindow only if the
	// server is documented to honour the Idempotency-Key header.
	KeyWindow, Timeout time.Duration

	// Transport defaults to one like [http.DefaultTransport]. It must not retry by itself.
	Transport http.RoundTripper

	// Receipt reads a 2xx reply, of which body is the first MiB. Its error counts
	// as one from [Destination.Send]. The default takes a JSON object's "id" or
	// "ref", or else the status.
	Receipt func(reply *http.Response, body []byte) (Receipt, error)
}

// HTTP returns a destination that sends each operation's parameters with an
// Idempotency-Key header, and a traceparent if there is a trace. It follows no
// redirects, and honours Retry-After.
//
//   - A 2xx settles the operation.
//   - A 429, or a failure before there was a connection to write to, is not done.
//   - A 3xx, 408, 409 or 5xx, or any failure after that, is unknown.
//   - Any other 4xx is permanent.
func HTTP(cfg HTTPConfig) (Destination, error) {
	// Errors never quote the URL, which may hold a credential.
	cfg.URL = strings.TrimSpace(cfg.URL)
	if u, err := url.Parse(cfg.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return Destination{}, errors.New("outbox: HTTP: URL must be an absolute http:// or https:// address")
	}
	s := &httpSender{cfg: cfg}
	s.cfg.Method, s.cfg.Header = cmp.Or(cfg.Method, http.MethodPost), http.Header{"Content-Type": {"application/json"}}
	if !isToken(s.cfg.Method) {
		return Destination{}, fmt.Errorf("outbox: HTTP: %q is not a method", cfg.Method)
	}
	for name, values := range cfg.Header {
		if !isToken(name) { // not quoted, as it may be a whole header line
			return Destination{}, errors.New("outbox: HTTP: a header's name is empty, or holds a space, colon or the like")
		}
		if strings.ContainsFunc(strings.Join(values, ""), isControl) {
			return Destination{}, fmt.Errorf("outbox: HTTP: header %q holds a line break or other control character; trim it where it is loaded", name)
		}
		s.cfg.Header[http.CanonicalHeaderKey(name)] = slices.Clone(values)
	}
	if cfg.Secret != "" {
		var err error
		if s.key, err = webhooksig.ParseSecret(cfg.Secret); err != nil {
			return Destination{}, fmt.Errorf("outbox: HTTP: secret: %w", err)
		}
	}
	if cfg.Receipt == nil {
		s.cfg.Receipt = readReceipt
	}
	if cfg.Transport == nil {
		// A request on a connection that the server has just closed has an unknown
		// outcome, so connections are dropped before a server would drop them.
		s.cfg.Transport = &http.Transport{
			Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 256, IdleConnTimeout: 1500 * time.Millisecond,
			// Connecting goes on after its call has timed out, so it needs limits of its own.
			DialContext: (&net.Dialer{Timeout: 30 * time.Second}).DialContext, TLSHandshakeTimeout: 10 * time.Second,
			MaxResponseHeaderBytes: maxReply,
		}
	}
	s.client = &http.Client{Transport: s.cfg.Transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return Destination{Send: s.send, KeyWindow: cfg.KeyWindow, Timeout: cfg.Timeout}, nil
}

func isToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) })
}

func isControl(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }

type httpSender struct {
	cfg    HTTPConfig
	key    []byte
	client *http.Client
}

func (s *httpSender) send(ctx context.Context, call *Call) (Receipt, error) {
	if err := ctx.Err(); err != nil {
		return Receipt{}, NotDone(err)
	}
	var dialled, connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { dialled.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	req, err := http.NewRequestWithContext(ctx, s.cfg.Method, s.cfg.URL, bytes.NewReader(call.Params))
	if err != nil {
		return Receipt{}, retry.Permanent(withoutURL(err))
	}
	// net/http sends a request with an Idempotency-Key again by itself, if it can rewind the body.
	req.GetBody = nil
	req.Header = s.cfg.Header.Clone()
	req.Header.Set("Idempotency-Key", call.IdempotencyKey)
	telemetry.Inject(ctx, req.Header)
	if s.key != nil {
		now := time.Now()
		req.Header.Set("Webhook-Id", call.IdempotencyKey)
		req.Header.Set("Webhook-Timestamp", strconv.FormatInt(now.Unix(), 10))
		req.Header.Set("Webhook-Signature", webhooksig.Sign(s.key, call.IdempotencyKey, now, call.Params))
	}

	reply, err := s.client.Do(req)
	if err != nil {
		if dialled.Load() && !connected.Load() {
			return Receipt{}, NotDone(withoutURL(err))
		}
		if errors.Is(err, io.EOF) { // which alone would tell an operator nothing
			return Receipt{}, retry.Because(retry.CauseNetwork, errors.New("the connection closed before a reply"))
		}
		return Receipt{}, withoutURL(err)
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(reply.Body, maxReply)) // the status has said what happened
	if reply.StatusCode/100 == 2 {
		return s.cfg.Receipt(reply, body)
	}
	return Receipt{}, statusError(reply)
}

func statusError(reply *http.Response) error {
	status := reply.StatusCode
	err := fmt.Errorf("the destination answered %d %s", status, http.StatusText(status))
	if delay, ok := retryafter.Parse(reply.Header.Get("Retry-After"), time.Now()); ok {
		err = retry.After(delay, err)
	}
	switch {
	case status == http.StatusTooManyRequests:
		return NotDone(retry.Because(retry.CauseRateLimited, err))
	case status/100 == 4 && status != http.StatusRequestTimeout && status != http.StatusConflict:
		err = retry.Permanent(err)
	}
	return retry.Because(retry.CauseRemote, err)
}

func withoutURL(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	return err
}

func readReceipt(reply *http.Response, body []byte) (Receipt, error) {
	var fields struct{ ID, Ref json.RawMessage }
	_ = json.Unmarshal(body, &fields) // a reply need not be JSON
	for _, raw := range []json.RawMessage{fields.ID, fields.Ref} {
		var name string
		var number json.Number
		if json.Unmarshal(raw, &name) != nil && json.Unmarshal(raw, &number) == nil {
			name = number.String()
		}
		if name != "" {
			return Receipt{Ref: name}, nil
		}
	}
	return Receipt{Ref: "HTTP " + strconv.Itoa(reply.StatusCode)}, nil
}
