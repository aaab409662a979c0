package sqlstore

import (
	"cmp"
	"database/sql"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tillhook/tillhook/store"
)

const defaultLimit = 100

// A query builds a SELECT from the conditions that are set. Values only ever
// become arguments.
type query struct {
	// ids, unless nil, are what $1 ranges over.
	ids   []store.ID
	conds []string
	args  Row
}

// newQuery starts a query that is restricted to the rows whose column holds one of ids, unless ids is nil.
func newQuery(column string, ids []store.ID) *query {
	if ids == nil {
		return &query{}
	}
	ids = slices.Compact(slices.SortedFunc(slices.Values(ids), store.ID.Compare))
	return &query{ids: append([]store.ID{}, ids...), conds: []string{"{any " + column + "}"}, args: Row{store.ID{}}}
}

// bind returns cond with each ? replaced by the next argument's number.
func (q *query) bind(cond string, args ...any) string {
	for _, arg := range args {
		q.args = append(q.args, arg)
		cond = strings.Replace(cond, "?", "$"+strconv.Itoa(len(q.args)), 1)
	}
	return cond
}

func (q *query) where(cond string, args ...any) { q.conds = append(q.conds, q.bind(cond, args...)) }

// equal requires the column to hold value, if that is set. Saying that the
// column is not empty lets a partial index serve.
func (q *query) equal(column, value string) {
	if value != "" {
		q.where(column+" = ? AND "+column+" <> ''", value)
	}
}

// prefixed is equal for a column from whose value the row's id takes its first bytes.
func (q *query) prefixed(column, value string) {
	if value == "" {
		return
	}
	var last store.ID
	for i := range last {
		last[i] = 0xff
	}
	q.where("id BETWEEN ? AND ? AND "+column+" = ?", store.ID{}.Under(value), last.Under(value), value)
}

// match is equal, or matches by prefix if pattern ends in "*".
func (q *query) match(column, pattern string) {
	if prefix, ok := strings.CutSuffix(pattern, "*"); ok {
		q.where(column+" >= ? AND "+column+" < ?", prefix, prefix+string(unicode.MaxRune))
	} else {
		q.equal(column, pattern)
	}
}

// in returns a condition that the column holds one of values.
func in[T ~string](q *query, column string, values []T) string {
	if len(values) == 0 {
		return "1 = 0"
	}
	marks := make([]string, len(values))
	for i, v := range values {
		marks[i] = q.bind("?", string(v))
	}
	return column + " IN (" + strings.Join(marks, ", ") + ")"
}

// inState restricts the rows of table to those in one of the states. finished
// has the condition for each state that a row without a job can be in.
func (q *query) inState(table string, states []store.State, newest bool, finished map[store.State]string) {
	if len(states) == 0 {
		return
	}
	var conds []string
	var shut, moving []store.State
	for _, state := range states {
		switch {
		case finished[state] != "":
			conds = append(conds, finished[state]+" AND (SELECT 1 FROM tillhook_jobs j WHERE j.id = "+table+".id) IS NULL")
		case state.Stopped():
			shut = append(shut, state)
		default:
			moving = append(moving, state)
		}
	}
	among, end := "id IN (", ")"
	if newest && conds == nil && (shut == nil || moving == nil) {
		// Or PostgreSQL walks back through all that has finished since, hoping to meet them.
		among, end = "id {in(} ", " {)}"
	}
	if shut != nil {
		conds = append(conds, among+"SELECT id FROM tillhook_jobs WHERE "+inQueues("due_at = -1")+" AND "+in(q, "state", shut)+end)
	}
	if moving != nil {
		conds = append(conds, among+"SELECT id FROM tillhook_jobs WHERE "+in(q, "state", moving)+end)
	}
	q.conds = append(q.conds, "("+strings.Join(conds, " OR ")+")")
}

// inQueues returns a condition that finds jobs through the schedule's index, in
// whichever queues there are, without reading the others.
func inQueues(cond string) string {
	return `queue {in(} WITH RECURSIVE queues (name) AS (
		SELECT min(queue) FROM tillhook_jobs
		UNION ALL SELECT (SELECT min(queue) FROM tillhook_jobs WHERE queue > name) FROM queues WHERE name IS NOT NULL
	) SELECT name FROM queues {)} AND ` + cond
}

// order names the columns that order a table, and gives a cursor's value for the second.
type order struct {
	time, tie string
	after     any
}

// steps finishes the query. It returns none if nothing can match.
func (q *query) steps(selectFrom string, f store.Filter, by order, scan func(*sql.Rows) error) []Step {
	q.equal("environment", string(f.Environment))
	if f.Tenants != nil {
		q.conds = append(q.conds, in(q, "tenant", f.Tenants))
	}
	if !f.From.IsZero() {
		q.where(by.time+" >= ?", toMicros(f.From))
	}
	if !f.Until.IsZero() {
		q.where(by.time+" < ?", toMicros(f.Until))
	}
	beyond, direction := ">", ""
	if f.Newest {
		beyond, direction = "<", " DESC"
	}
	if at := toMicros(f.After.At); at != 0 {
		q.where(by.time+" "+beyond+"= ? AND ("+by.time+" "+beyond+" ? OR "+by.tie+" "+beyond+" ?)", at, at, by.after)
	}

	stmt := &Statement{SQL: selectFrom}
	if len(q.conds) > 0 {
		stmt.SQL += " WHERE " + strings.Join(q.conds, " AND ")
	}
	if q.ids == nil {
		stmt.SQL += " ORDER BY " + by.time + direction + ", " + by.tie + direction + q.bind(" LIMIT ?", int64(cmp.Or(max(f.Limit, 0), defaultLimit)))
		return []Step{{Statement: stmt, Rows: []Row{q.args}, Scan: scan}}
	}
	if len(q.ids) == 0 {
		return nil
	}
	if len(q.conds) == 1 {
		stmt.Plan = Indexed
	}
	rows := make([]Row, len(q.ids))
	for i, id := range q.ids {
		rows[i] = append(Row{id}, q.args[1:]...)
	}
	return []Step{{Statement: stmt, Rows: rows, Scan: scan}}
}

// locks returns what locks the rows of table, and their jobs, ahead of reading them.
func (q *query) locks(r records, table string, load store.Load) []Step {
	if !load.Lock || len(q.ids) == 0 || r.store.Serial() {
		return nil
	}
	var steps []Step
	for _, table := range []string{table, "tillhook_jobs"} {
		stmt := &Statement{SQL: "SELECT 1 FROM " + table + " WHERE {any id} ORDER BY id {for update}", Plan: Indexed, Discard: true}
		steps = append(steps, Step{Statement: stmt, Rows: idRows(q.ids)})
	}
	return steps
}

func idRows(ids []store.ID) []Row {
	rows := make([]Row, len(ids))
	for i, id := range ids {
		rows[i] = Row{id}
	}
	return rows
}
