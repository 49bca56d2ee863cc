//go:build ruleguard

package main

// The linter's rules need this module, and the import keeps it in go.mod.
import _ "github.com/quasilyte/go-ruleguard/dsl"
