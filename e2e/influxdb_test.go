//go:build linux

package e2e

import (
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/porttest"
	"github.com/relay/relay/internal/testkit/programtest"
)

// startInfluxDB returns the address of a new InfluxDB, and a function that runs a query and returns its answer.
func startInfluxDB(t *testing.T) (addr string, query func(string) string) {
	dir := t.TempDir()
	addr = porttest.Reserve(t)
	cmd := exec.Command(programtest.Find(t, "influxd"), "-config", "/dev/null")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Env = []string{
		"HOME=" + dir, "INFLUXDB_REPORTING_DISABLED=true",
		"INFLUXDB_BIND_ADDRESS=127.0.0.1:0", "INFLUXDB_HTTP_BIND_ADDRESS=" + addr,
	}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	query = func(q string) string {
		answer, err := http.PostForm("http://"+addr+"/query?db=plant", url.Values{"q": {q}})
		if err != nil {
			return ""
		}
		defer answer.Body.Close()
		body, _ := io.ReadAll(answer.Body)
		return string(body)
	}
	await(t, "InfluxDB", func() bool { return query("CREATE DATABASE plant") != "" })
	return addr, query
}

func TestGuideToInfluxDB(t *testing.T) {
	t.Parallel()
	addr, query := startInfluxDB(t)
	g := readGuide(t, "influxdb")
	g.replace("127.0.0.1:8086", addr)
	plant := g.daemon("primary", "plant.yaml").start()

	_, readings, _ := strings.Cut(g.page, "<<'END'\n")
	readings, _, _ = strings.Cut(readings, "END\n")
	path := filepath.Join(plant.dir, "readings")
	writeFile(t, path, readings)
	plant.run("send", "readings", "--lines", "--file", path)
	await(t, "the readings", func() bool { return plant.status().Destinations[0].Delivered == 3 })
	assert.Contains(t, query("SELECT count(celsius) FROM boiler"), `"1970-01-01T00:00:00Z",3]`)
	assert.Contains(t, plant.run("dead", "list", "--json"), "unable to parse")
}
