package postgres

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/tillhook/tillhook/store/internal/sqlstore"
)

type session struct {
	wire
	conn   *sql.Conn
	socket *socket
	// direct means that the connection is one server process for life, so what
	// is prepared on it stays there and is nobody else's.
	direct bool
}

func (d *dialect) connect(ctx context.Context, db *sql.DB) (*session, error) {
	s := &session{socket: &socket{}}
	defer context.AfterFunc(ctx, s.Sever)() // lib/pq's handshake ignores the context
	var err error
	if s.conn, err = db.Conn(context.WithValue(ctx, socketKey{}, s.socket)); err != nil {
		return nil, err
	}
	s.wire = wire{dialect: d, querier: s.conn}
	if d.isPQ {
		// A host's pool dials for itself, but lib/pq's Close may be called during a statement.
		_ = s.conn.Raw(func(conn any) error {
			if closer, ok := conn.(io.Closer); ok {
				s.socket.fallBackOn(closer)
			}
			return nil
		})
	}

	var pid int64
	var durable bool
	err = s.conn.QueryRowContext(ctx, `SELECT pg_backend_pid(),
		current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off'`).Scan(&pid, &durable)
	if err != nil {
		sqlstore.Discard(s.conn)
		return nil, err
	}
	if !durable {
		_ = s.conn.Close()
		return nil, errors.New("with fsync or synchronous_commit off, an acknowledged webhook could be lost; turn both on for this pool")
	}

	_ = s.conn.Raw(func(conn any) error {
		s.direct = greetedBy(conn) == pid
		if pg := pgConnOf(conn); pg != nil {
			s.busy = func() (busy bool) {
				_ = s.conn.Raw(func(any) error { busy = pg.IsBusy(); return nil }) // for its lock
				return busy
			}
		}
		return nil
	})
	if s.direct {
		s.names = map[*form]string{}
		if d.isPQ { // pgx has a cache of its own
			s.cache = sqlstore.NewCache(s.conn)
		}
	}
	return s, nil
}

// greetedBy returns the process id that the driver was given at start-up, or
// zero if it cannot tell. A pooler makes up its own. Neither driver offers it
// through an interface, and a wrong answer only costs speed.
func greetedBy(conn any) int64 {
	v := reflect.ValueOf(conn)
	if v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct {
		return 0
	}
	if pid := v.Elem().FieldByName("pid"); pid.CanInt() { // lib/pq
		return pid.Int()
	}
	if pg := pgConnOf(conn); pg != nil {
		return int64(pg.PID())
	}
	return 0
}

// pgConn is what the store needs of pgx's connection, without importing pgx.
type pgConn interface {
	PID() uint32
	IsBusy() bool
}

// pgConnOf returns nil for any other driver's connection.
func pgConnOf(conn any) pgConn {
	for _, name := range []string{"Conn", "PgConn"} {
		method := reflect.ValueOf(conn).MethodByName(name)
		if !method.IsValid() || method.Type().NumIn() != 0 || method.Type().NumOut() != 1 {
			return nil
		}
		if conn = method.Call(nil)[0].Interface(); conn == nil {
			return nil
		}
	}
	pg, _ := conn.(pgConn)
	return pg
}

func (s *session) Conn() *sql.Conn { return s.conn }
func (s *session) Sever()          { s.socket.close() }

func (s *session) Now(ctx context.Context) (time.Time, error) {
	var micros int64
	err := s.conn.QueryRowContext(ctx, `SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint`).Scan(&micros)
	return time.UnixMicro(micros), err
}

func (s *session) Detach(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.cache.Close()
	var script strings.Builder
	for _, name := range s.names {
		if name != "" {
			script.WriteString("DEALLOCATE " + name + ";")
		}
	}
	if script.Len() == 0 {
		return nil
	}
	_, err := s.conn.ExecContext(ctx, script.String())
	return err
}

// A socket is the network connection under a session. lib/pq sets no read
// deadline, so closing it is the only way out of a server that has gone silent.
type socket struct {
	mu   sync.Mutex
	conn io.Closer
}

type socketKey struct{}

func (s *socket) fallBackOn(conn io.Closer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn == nil {
		s.conn = conn
	}
}

func (s *socket) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != nil {
		_ = s.conn.Close()
	}
}

// dialer tells the socket in the context, if there is one, what it dialled.
type dialer struct{}

func (d dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialTimeout(network, address, connectTimeout)
}

func (d dialer) DialTimeout(network, address string, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return d.DialContext(ctx, network, address)
}

func (dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if s, ok := ctx.Value(socketKey{}).(*socket); ok && err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.conn = conn
	}
	return conn, err
}
