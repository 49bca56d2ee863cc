// Package programtest decides whether a test that needs another program, such as Redis, can run.
package programtest

import (
	"os/exec"
	"testing"
)

// Find returns the path of a program. It skips the test if the program is not installed, and under -short.
func Find(t testing.TB, name string) string {
	t.Helper()
	SkipIfShort(t, name)
	path, err := exec.LookPath(name)
	if err != nil {
		t.Skip(name + " is not installed")
	}
	return path
}

// SkipIfShort skips a test that needs the named program, if "go test" was given -short.
func SkipIfShort(t testing.TB, name string) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the tests that need " + name)
	}
}
