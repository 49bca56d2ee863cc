//go:build ruleguard

package main

// The custom lint rules in internal/testkit/rules need this module. This import keeps the module in go.mod.
import _ "github.com/quasilyte/go-ruleguard/dsl"
