// Package e2e tests the built relay binary as an operator meets it: real processes, sockets, disks,
// Redis and nginx, all started by the tests on loopback. The tests run on Linux.
//
//	go test ./e2e
//	go test ./e2e -run Soak -v -soak 10m -timeout 0
//	go test ./e2e -run '^$' -bench Overload -benchtime 1x
//
// E2E_BINARY names a binary to test in place of a fresh build, such as one from a package or one
// built with -race. E2E_EMULATOR names a program that runs that binary, such as qemu-arm-static;
// `make arm` sets both. The flag -short leaves out the tests that need another program.
//
// A test that has a time limit to check does not call t.Parallel, so it has the machine to itself.
package e2e
