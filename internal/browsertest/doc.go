// Package browsertest drives the console in the Chromium that is on PATH. It is
// a module of its own, so that hosts do not depend on a browser's driver.
//
// To look at every page, in light, in dark and on a narrow screen:
//
//	go test -run Fits -screenshots /tmp/console
package browsertest
