package main

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is the number of the release that this source is, or is becoming. Nothing else holds the number: the Makefile
// reads it from the line below.
var version = "0.3.0"

// commit is empty unless the linker sets it, as the Makefile does: -ldflags "-X main.commit=1a2b3c4".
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

// versionOf returns the release's number, and adds the commit if the build knows it: "0.3.0" or "0.3.0+1a2b3c4".
// A commit from the linker is preferred to the commit that Go recorded.
func versionOf(info *debug.BuildInfo, linkedCommit string) string {
	known := cmp.Or(linkedCommit, recordedCommit(info))
	if known == "" {
		return version
	}
	return version + "+" + known
}

// recordedCommit returns the commit that Go recorded in the binary, or "". It ends in ".dirty" if the clone had changes
// that were not committed.
func recordedCommit(info *debug.BuildInfo) string {
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	hash := settings["vcs.revision"]
	// "go install" from a URL has no clone, so only the module's version names the commit.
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
