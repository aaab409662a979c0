package postgres

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/internal/sqlstore"
)

// A form is a shared statement as PostgreSQL runs it, for one row of arguments or for many.
type form struct {
	sql string
	// pieces is sql cut at its parameters, and slots says which goes in each cut.
	pieces []string
	slots  []int
	spread spread
	params int
	fenced bool
	// textBody means that the last argument is sent as text, as bytea would be twice as long.
	textBody bool
}

// spread is how rows of arguments become parameters.
type spread int

const (
	oneRow   spread = iota
	keysOnly        // $1 is an array, and the rest come from the first row
	columns         // each is an array
)

type formKey struct {
	sql                   string
	many, added, textBody bool
}

// chunkSize is how many rows a statement takes at once.
func chunkSize(sql string) int {
	switch {
	case strings.Contains(sql, "{each "):
		return 32 // each row is compared with each
	case strings.Contains(sql, " rows}"), strings.Contains(sql, "{values}"), strings.Contains(sql, "{any "):
		return 4096
	}
	return 1
}

func (d *dialect) form(step sqlstore.Step, rows []sqlstore.Row) *form {
	stmt, key := *step.Statement, formKey{step.SQL, len(rows) > 1, step.Added != nil, d.utf8 && step.Bulk && bodiesAreText(rows)}
	if f, ok := d.forms.Load(key); ok {
		return f.(*form)
	}
	if key.added {
		stmt.SQL += " RETURNING id"
	}
	f := render(&stmt, rows[0], key, qualifier(d.schema))
	if stmt.Plan == sqlstore.AdHoc {
		return f
	}
	kept, _ := d.forms.LoadOrStore(key, f)
	return kept.(*form)
}

var (
	mark          = regexp.MustCompile(`\{(from|using|each|any|for) ([\w. ]+)\}|\{in\(\}|\{\)\}|\{position\}|\{values\}|\$(\d+)|\btillhook_`)
	parameterMark = regexp.MustCompile(`"(?:[^"]|"")*"|\$(\d+)`) // skips quoted names, which may hold anything
)

// render expands a statement's marks. Parameters are typed after the arguments in sample.
func render(stmt *sqlstore.Statement, sample sqlstore.Row, key formKey, schema string) *form {
	f, many := &form{fenced: stmt.Fenced, textBody: key.textBody}, key.many
	switch {
	case many && strings.Contains(stmt.SQL, "{any "):
		f.spread = keysOnly
	case many:
		f.spread = columns
	}

	param := func(sqlType string) string {
		f.params++
		return "$" + strconv.Itoa(f.params) + "::" + sqlType
	}
	var arrays, names []string
	values := make([]string, len(sample)) // what each $n stands for
	for i, arg := range sample {
		column := "c" + strconv.Itoa(i+1)
		_, isBytes := arg.([]byte)
		bytea := func() string {
			if f.textBody && i == len(sample)-1 {
				return "(SELECT convert_to(" + param("text") + ", 'UTF8'))" // once, and not for each row
			}
			return param("bytea")
		}
		switch {
		case f.spread == columns && isBytes:
			// One long value and offsets into it are far quicker to parse than an array of bytea.
			values[i] = "substring(" + bytea() + " FROM r." + column + " FOR r." + column + "n)"
			arrays, names = append(arrays, param("int[]"), param("int[]")), append(names, column, column+"n")
		case f.spread == columns:
			values[i] = "r." + column
			arrays, names = append(arrays, param(typeOf(arg)+"[]")), append(names, column)
		case f.spread == keysOnly && i == 0:
			arrays = append(arrays, param(typeOf(arg)+"[]"))
		case isBytes:
			values[i] = bytea()
		default:
			values[i] = param(typeOf(arg))
		}
	}

	rows := " unnest(" + strings.Join(arrays, ", ") + ") AS r(" + strings.Join(names, ", ") + ")"
	f.setSQL(mark.ReplaceAllStringFunc(stmt.SQL, func(found string) string {
		m := mark.FindStringSubmatch(found)
		switch word, rest := m[1], m[2]; {
		case m[3] != "":
			n, _ := strconv.Atoi(m[3])
			return values[n-1]
		case found == "{values}" && many:
			return "SELECT " + strings.Join(values, ", ") + " FROM" + rows
		case found == "{values}":
			return "VALUES (" + strings.Join(values, ", ") + ")"
		case word == "for":
			return strings.ToUpper(word + " " + rest)
		case word == "from" || word == "using":
			if !many {
				return ""
			}
			return strings.ToUpper(word) + rows
		case word != "" && !many:
			return rest + " = " + values[0]
		case word == "any":
			return rest + " = ANY(" + arrays[0] + ")"
		case word == "each":
			// The first half is the only way into an index, so no belief about the
			// table's size can make the planner read all of it.
			return rest + " = ANY(" + arrays[0] + ") AND " + rest + " IS NOT DISTINCT FROM " + values[0]
		}
		return map[string]string{"{in(}": "= ANY(ARRAY(", "{)}": "))", "{position}": "strpos", "tillhook_": schema + "tillhook_"}[found]
	}))
	return f
}

func (f *form) setSQL(sql string) {
	f.sql = sql
	from := 0
	for _, at := range parameterMark.FindAllStringSubmatchIndex(f.sql, -1) {
		if at[2] >= 0 {
			n, _ := strconv.Atoi(f.sql[at[2]:at[3]])
			f.pieces, f.slots, from = append(f.pieces, f.sql[from:at[0]]), append(f.slots, n-1), at[1]
		}
	}
	f.pieces = append(f.pieces, f.sql[from:])
}

func typeOf(arg any) string {
	switch arg.(type) {
	case store.ID, []byte:
		return "bytea"
	case string:
		return "text"
	case int64:
		return "bigint"
	case bool:
		return "boolean"
	}
	panic(fmt.Sprintf("postgres: a statement has an argument of type %T", arg))
}

// appendCall appends SQL that runs the form: by name if it has one, or else spelled out.
func (f *form) appendCall(script []byte, name string, args []any) []byte {
	if name == "" {
		for i, slot := range f.slots {
			script = appendLiteral(append(script, f.pieces[i]...), args[slot])
		}
		return append(script, f.pieces[len(f.slots)]...)
	}
	script = append(append(script, "EXECUTE "...), name...)
	separator := byte('(')
	for _, arg := range args {
		script, separator = appendLiteral(append(script, separator), arg), ','
	}
	return append(script, ')')
}
