package outbox

// NothingHappened lets tests outside the package read an error as the dispatcher does.
func NothingHappened(err error) bool { return nothingHappened(err) }
