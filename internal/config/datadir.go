package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
)

// defaultDataDir returns the data directory for a config that names none. It never chooses a temporary directory,
// because a backlog must survive a reboot.
func defaultDataDir(role Role, env map[string]string) (string, error) {
	state := stateDir(runtime.GOOS, env)
	if state == "" {
		return "", errors.New("this user has no home or state directory")
	}
	dir := filepath.Join(state, string(role))
	if inMemory(dir) {
		return "", fmt.Errorf("the default, %s, is on a filesystem that is held in memory", dir)
	}
	return dir, nil
}

// stateDir returns the directory where this user's programs keep their state, or "" if there is none.
func stateDir(goos string, env map[string]string) string {
	systemd := filepath.SplitList(env["STATE_DIRECTORY"])
	home := env["HOME"]
	switch {
	case len(systemd) > 0 && filepath.IsAbs(systemd[0]):
		return systemd[0]
	case filepath.IsAbs(env["XDG_STATE_HOME"]):
		return filepath.Join(env["XDG_STATE_HOME"], "relay")
	case goos == "windows" && env["LOCALAPPDATA"] != "":
		return filepath.Join(env["LOCALAPPDATA"], "relay")
	// A service account often has no home directory, or has "/" or "/nonexistent", where the account cannot write.
	case !filepath.IsAbs(home), home == "/", home == "/nonexistent":
		return ""
	case goos == "darwin":
		return filepath.Join(home, "Library", "Application Support", "relay")
	}
	return filepath.Join(home, ".local", "state", "relay")
}
