package postgres

import (
	"strconv"
	"strings"

	"github.com/tillhook/tillhook/store/internal/sqlstore"
)

const maxMerged = 8

// A group is writes that travel as one statement, which costs the server far
// less than running them one after another.
type group struct {
	forms mergeKey
	size  int
	args  []any
	// replan means that its plan must not be kept, and selects that it yields a result.
	replan, selects, bulk bool
}

type mergeKey [maxMerged]*form

func (g *group) add(f *form, step sqlstore.Step, rows []sqlstore.Row) {
	g.forms[g.size] = f
	g.size++
	g.args = f.appendArguments(g.args, rows)
	g.replan = g.replan || step.Plan == sqlstore.AdHoc || step.Plan == sqlstore.Indexed && !step.Pinned
	g.selects = g.size > 1 || step.Fenced || step.Discard
	g.bulk = step.Bulk
}

// merge returns the one statement that does all of a group's writes, and fails unless their fences hold.
func (d *dialect) merge(g *group) *form {
	if g.size == 1 && !g.forms[0].fenced {
		return g.forms[0]
	}
	if f, ok := d.merged.Load(g.forms); ok {
		return f.(*form)
	}

	merged := &form{}
	parts, broken := make([]string, g.size), "false"
	for i, f := range g.forms[:g.size] {
		name := "write" + strconv.Itoa(i)
		var sql strings.Builder
		for j, slot := range f.slots {
			sql.WriteString(f.pieces[j] + "$" + strconv.Itoa(merged.params+slot+1))
		}
		sql.WriteString(f.pieces[len(f.slots)])
		if merged.params += f.params; f.fenced {
			merged.params++ // how many rows it must change
			sql.WriteString(" RETURNING 1")
			broken += " OR (SELECT count(*) FROM " + name + ") <> $" + strconv.Itoa(merged.params) + "::bigint"
		}
		parts[i] = name + " AS (" + sql.String() + ")"
	}
	merged.setSQL("WITH " + strings.Join(parts, ", ") + " SELECT " + qualifier(d.schema) + "tillhook_fenced() WHERE " + broken)
	kept, _ := d.merged.LoadOrStore(g.forms, merged)
	return kept.(*form)
}
