// Package sink hands messages to applications.
//
// An ordered sink takes one batch at a time, through Send, and answers as a relay would: with its
// mark on the batch's lane, and whether it took the batch. An empty batch only asks for the mark.
// A sink that keeps marks answers only with one whose messages it has stored, so it gets each
// message exactly once. A webhook takes single messages, concurrently, and at least once.
//
// No error or reply holds a secret.
package sink
