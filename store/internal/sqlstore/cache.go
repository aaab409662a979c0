package sqlstore

import (
	"context"
	"database/sql"
)

// maxCached bounds a connection's statements against SQL that is built afresh each time.
const maxCached = 256

// A Cache holds one connection's prepared statements. It prepares a statement
// when it sees it for the second time, so those that run once cost nothing extra.
// A nil Cache prepares none.
type Cache struct {
	conn  *sql.Conn
	seen  map[string]bool
	stmts map[string]*sql.Stmt
}

// NewCache returns an empty cache for conn.
func NewCache(conn *sql.Conn) *Cache {
	return &Cache{conn: conn, seen: map[string]bool{}, stmts: map[string]*sql.Stmt{}}
}

// Get returns the prepared form of query, or nil if it should be run as it is.
func (c *Cache) Get(ctx context.Context, query string) *sql.Stmt {
	if c == nil {
		return nil
	}
	if stmt, ok := c.stmts[query]; ok || len(c.stmts) >= maxCached {
		return stmt
	}
	if !c.seen[query] {
		if len(c.seen) >= maxCached {
			clear(c.seen)
		}
		c.seen[query] = true
		return nil
	}
	delete(c.seen, query)
	stmt, err := c.conn.PrepareContext(ctx, query)
	if err != nil {
		return nil // running it fails too, and says so
	}
	c.stmts[query] = stmt
	return stmt
}

// Forget drops query, so that it is prepared against the schema as it is now.
func (c *Cache) Forget(query string) {
	if c == nil {
		return
	}
	if stmt, ok := c.stmts[query]; ok {
		_ = stmt.Close()
		delete(c.stmts, query)
	}
	delete(c.seen, query)
}

// Close drops every statement.
func (c *Cache) Close() {
	if c == nil {
		return
	}
	for query := range c.stmts {
		c.Forget(query)
	}
}

// Query runs a query through stmt, or through q if stmt is nil, and hands the rows to scan.
func Query(ctx context.Context, q Querier, stmt *sql.Stmt, query string, args []any, scan func(*sql.Rows) error) error {
	var rows *sql.Rows
	var err error
	if stmt != nil {
		rows, err = stmt.QueryContext(ctx, args...)
	} else {
		rows, err = q.QueryContext(ctx, query, args...)
	}
	if err != nil {
		return err
	}
	defer rows.Close()
	if err := scan(rows); err != nil {
		return err
	}
	return rows.Err()
}

// Exec runs a statement through stmt, or through q if stmt is nil.
func Exec(ctx context.Context, q Querier, stmt *sql.Stmt, query string, args []any) (sql.Result, error) {
	if stmt != nil {
		return stmt.ExecContext(ctx, args...)
	}
	return q.ExecContext(ctx, query, args...)
}
