//go:build ruleguard

// Package gorules has the rules for statements that golangci-lint applies, through gocritic's ruleguard.
package gorules

import "github.com/quasilyte/go-ruleguard/dsl"

// The header of an if or a switch may declare what its condition tests, and does nothing else.
func header(m dsl.Matcher) {
	m.Match(`$*_ = $*_`, `$_ += $_`, `$_ -= $_`, `$_++`, `$_--`).
		Where(m["$$"].Node.Parent().Is("IfStmt") || m["$$"].Node.Parent().Is("SwitchStmt")).
		Report("move this assignment out of the header, to a line of its own")

	m.Match(
		`if $_($*_); $_ { $*_ }`,
		`if $_($*_); $_ { $*_ } else { $*_ }`,
		`if $_($*_); $_ { $*_ } else if $*_ { $*_ }`,
		`if $_($*_); $_ { $*_ } else if $*_ { $*_ } else { $*_ }`,
		`switch $_($*_); $_ { $*_ }`,
		`switch $_($*_); { $*_ }`,
	).
		Report("move this call out of the header, to a line of its own")
}

// A multiple assignment is for a swap, or for the results of one call.
func assignment(m dsl.Matcher) {
	m.Match(
		`$*_ := $_, $_, $*_`,
		`$*_ = $_, $_, $_, $*_`,
	).
		Report("assign one thing on a line")

	m.Match(`$a, $b = $c, $d`).
		Where(m["a"].Text != m["d"].Text || m["b"].Text != m["c"].Text).
		Report("assign one thing on a line")
}
