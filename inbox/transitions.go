package inbox

import "fmt"

// Transitions is the host's table of what each observation means in each state:
// Transitions[state][observation]. States are not ranked and timestamps decide
// nothing, because providers deliver in any order and stamp events alike.
type Transitions map[string]map[string]Transition

// Transition is one cell of the table. Exactly one field is set: the next state,
// or the reason why there is none.
type Transition struct {
	To        string
	Unchanged string
	Wait      string
	Hold      string
}

// Next looks a pair up. With a nil error, next is the state to store, which is
// state itself if the decision is [Unchanged]. Otherwise err is a [Wait] or a
// [Hold] for the handler to return. A pair that the table does not list is held.
func (t Transitions) Next(state, observation string) (next string, d Decision, err error) {
	switch cell := t[state][observation]; cell {
	case Transition{}:
		err = Hold(fmt.Sprintf("no transition is listed for %q in state %q", observation, state))
	case Transition{To: cell.To}:
		return cell.To, Applied(), nil
	case Transition{Unchanged: cell.Unchanged}:
		return state, Unchanged(cell.Unchanged), nil
	case Transition{Wait: cell.Wait}:
		err = Wait(cell.Wait)
	case Transition{Hold: cell.Hold}:
		err = Hold(cell.Hold)
	default:
		err = Hold(fmt.Sprintf("the transition for %q in state %q sets more than one field", observation, state))
	}
	return state, Decision{}, err
}
