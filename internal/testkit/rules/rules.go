//go:build ruleguard

// Package gorules holds this project's custom lint rules for Go statements. golangci-lint applies them through
// gocritic's ruleguard check.
package gorules

import "github.com/quasilyte/go-ruleguard/dsl"

// header reports an if or a switch that has an assignment or a bare call before its condition. Only a declaration is
// allowed there, as in `if err := f(); err != nil`.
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

// assignment reports a statement that assigns several values at once. That is allowed only to swap two variables, or to
// take the results of one call.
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
