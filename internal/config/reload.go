package config

import (
	"reflect"
)

// RestartOnly returns the config keys that prevent a reload. These keys differ between the running config and the next
// config, and a change to them needs a restart.
func RestartOnly(running, next *Config) []string {
	var changed []string
	note := func(key string, differs bool) {
		if differs {
			changed = append(changed, key)
		}
	}
	section := func(path string, a, b any) {
		others := fieldsOf(reflect.ValueOf(b))
		for i, f := range fieldsOf(reflect.ValueOf(a)) {
			note(join(path, f.key), !f.value.Equal(others[i].value))
		}
	}

	note("role", running.Role != next.Role)
	note("name", running.Name != next.Name)
	note("listen", running.Listen != next.Listen)
	note("admin.listen", running.Admin.Listen != next.Admin.Listen)
	note("data_dir", running.DataDir != next.DataDir)
	// By default auth.invites_file is inside data_dir, so it changes whenever data_dir changes. In that case, report
	// only data_dir.
	note("auth.invites_file", running.Auth.InvitesFile != next.Auth.InvitesFile && running.DataDir == next.DataDir)
	note("auth.share_invites", running.Auth.ShareInvites != next.Auth.ShareInvites)
	note("tls.cert", (running.TLS.Cert == "") != (next.TLS.Cert == ""))
	note("tls.terminated", running.TLS.Terminated != next.TLS.Terminated)
	note("admin.tls.cert", (running.Admin.TLS.Cert == "") != (next.Admin.TLS.Cert == ""))
	// Turning client_ca on or off needs a restart. After a reload, connections that are already open would not be
	// checked.
	note("tls.client_ca", (running.TLS.ClientCA == "") != (next.TLS.ClientCA == ""))
	note("admin.tls.client_ca", (running.Admin.TLS.ClientCA == "") != (next.Admin.TLS.ClientCA == ""))
	note("log.format", running.Log.Format != next.Log.Format)
	section("dedupe", running.Dedupe, next.Dedupe)
	section("limits", running.Limits, next.Limits)
	section("loop", running.Loop, next.Loop)
	return changed
}
