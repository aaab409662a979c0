// Package drill rehearses duplicates, disorder, crashes and lost replies against
// a host's own handlers, from a test or a program.
//
// A [Plan] gives the host's routes and destinations, and each [Scenario] some
// synthetic webhooks and what must come of them. [Run] plays every scenario many
// times through the real inbox and outbox, each time on a new store: as written,
// with duplicates, in every order, with a crash at each point, and against
// destinations that misbehave. Nothing leaves the process, and the store's clock
// moves only when the drill moves it, so a day's wait takes no time.
//
// The [Report] marks each item [Passed], [Failed] or [Inconclusive]. A failure
// comes with a short schedule that shows it.
package drill
