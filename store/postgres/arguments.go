package postgres

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tillhook/tillhook/store/internal/sqlstore"
)

// appendArguments turns rows into the form's parameters.
func (f *form) appendArguments(args []any, rows []sqlstore.Row) []any {
	for i, arg := range rows[0] {
		_, isBytes := arg.([]byte)
		switch isText := f.textBody && i == len(rows[0])-1; {
		case isText || f.spread == columns && isBytes:
			all, starts := concatenate(rows, i)
			if isText {
				args = append(args, all)
			} else {
				args = append(args, []byte(all))
			}
			if f.spread == columns {
				args = append(args, array(len(rows), func(i int) any { return starts[i] + 1 }), array(len(rows), func(i int) any { return starts[i+1] - starts[i] }))
			}
		case f.spread == columns, f.spread == keysOnly && i == 0:
			args = append(args, array(len(rows), func(row int) any { return rows[row][i] }))
		default:
			args = append(args, arg)
		}
	}
	if f.fenced {
		args = append(args, int64(len(rows)))
	}
	return args
}

// concatenate returns a column of byte strings as one, with where each starts and the last ends.
func concatenate(rows []sqlstore.Row, column int) (string, []int64) {
	starts := make([]int64, len(rows)+1)
	for i, row := range rows {
		starts[i+1] = starts[i] + int64(len(row[column].([]byte)))
	}
	var all strings.Builder
	all.Grow(int(starts[len(rows)]))
	for _, row := range rows {
		all.Write(row[column].([]byte))
	}
	return all.String(), starts
}

// bodiesAreText reports whether each row ends in bytes that a text parameter carries unchanged.
func bodiesAreText(rows []sqlstore.Row) bool {
	return !slices.ContainsFunc(rows, func(row sqlstore.Row) bool {
		body, ok := row[len(row)-1].([]byte)
		return !ok || !utf8.Valid(body) || bytes.IndexByte(body, 0) >= 0
	})
}
