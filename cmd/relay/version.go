package main

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is the number of the release that this source code belongs to. Between releases it is the number of the next
// release. The number is defined only here: the Makefile reads it from the line below.
var version = "0.3.0"

// commit is the hash of the Git commit that the binary was built from. It is empty unless the linker sets it, as the
// Makefile does: -ldflags "-X main.commit=1a2b3c4".
var commit string

// commitDigits is how many hex digits of a commit's hash a version shows.
const commitDigits = 7

// pseudoVersion matches a version that Go makes up for a commit with no tag, and captures the commit's hash.
// An example is v0.0.0-20270131093000-1a2b3c4d5e6f.
var pseudoVersion = regexp.MustCompile(`[-.]\d{14}-([0-9a-f]{12})$`)

// buildVersion returns the version that the command line, status and the metrics show.
func buildVersion() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = new(debug.BuildInfo)
	}
	return versionOf(info, commit)
}

// versionOf returns the release's number, with the commit's hash if that is known: "0.3.0" or "0.3.0+1a2b3c4". It uses
// linkedCommit, the hash that the linker set. If that is empty, it uses the hash that Go recorded in info.
func versionOf(info *debug.BuildInfo, linkedCommit string) string {
	known := cmp.Or(linkedCommit, recordedCommit(info))
	if known == "" {
		return version
	}
	return version + "+" + known
}

// recordedCommit returns the commit that Go recorded in the binary, or "". The result ends in ".dirty" if the Git clone
// had changes that were not committed.
func recordedCommit(info *debug.BuildInfo) string {
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	hash := settings["vcs.revision"]
	// "go install" from a URL builds without a Git clone, so vcs.revision is empty. The commit's hash is then only in
	// the module's version.
	if match := pseudoVersion.FindStringSubmatch(info.Main.Version); hash == "" && match != nil {
		hash = match[1]
	}

	short := hash[:min(len(hash), commitDigits)]
	if short != "" && settings["vcs.modified"] == "true" {
		return short + ".dirty"
	}
	return short
}

func (a *app) versionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			if asJSON {
				fields := map[string]string{"version": buildVersion(), "go": runtime.Version(), "platform": platform}
				return a.printJSON(fields)
			}
			_, err := fmt.Fprintln(a.stdout, "relay", buildVersion(), runtime.Version(), platform)
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
