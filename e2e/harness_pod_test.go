//go:build linux

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/redistest"
)

// A manifest has the parts of a file in deploy/kubernetes that say how relay runs.
type manifest struct {
	Data map[string]string // the ConfigMap's files
	Spec struct {
		Template struct {
			Spec struct {
				Containers   []container
				GraceSeconds int `yaml:"terminationGracePeriodSeconds"`
			}
		}
	}
}

type container struct {
	Args []string
	Env  []struct {
		Name      string
		ValueFrom struct {
			Secret struct{ Name, Key string } `yaml:"secretKeyRef"`
		} `yaml:"valueFrom"`
	}
	Ports []struct {
		Name   string
		Number int `yaml:"containerPort"`
	}
	Mounts []struct {
		Path     string `yaml:"mountPath"`
		ReadOnly bool   `yaml:"readOnly"`
	} `yaml:"volumeMounts"`
	Startup   action `yaml:"startupProbe"`
	Readiness action `yaml:"readinessProbe"`
	Liveness  action `yaml:"livenessProbe"`
	Lifecycle struct {
		PreStop action `yaml:"preStop"`
	}
}

// An action is a Kubernetes probe or lifecycle hook. It has either a command or an HTTP request.
type action struct {
	Exec    struct{ Command []string }
	HTTPGet struct{ Path, Port, Scheme string } `yaml:"httpGet"`
}

// readManifest reads a file in deploy/kubernetes, and merges all its YAML documents into one value.
func readManifest(t *testing.T, name string) (m manifest) {
	objects := yaml.NewDecoder(strings.NewReader(readFile(t, "../deploy/kubernetes/"+name+".yaml")))
	for {
		err := objects.Decode(&m)
		if errors.Is(err, io.EOF) {
			return m
		}
		require.NoError(t, err)
	}
}

// A pod is a local daemon that runs with the config, variables and commands of a Kubernetes manifest. Only its
// addresses and paths differ from the manifest's.
type pod struct {
	*daemon
	container
	graceSeconds int
	declared     *config.Config // the manifest's config, before the test changes its addresses
	certs        *redistest.TLS // nil unless the pod serves TLS
}

// startPod starts a daemon as the named Kubernetes manifest describes. The map gives the value of each key of the pod's
// Secret, except the admin token.
func startPod(t *testing.T, name string, secrets map[string]string, certs *redistest.TLS) *pod {
	m := readManifest(t, name)
	spec := m.Spec.Template.Spec
	require.Len(t, spec.Containers, 1)
	p := &pod{container: spec.Containers[0], graceSeconds: spec.GraceSeconds, certs: certs}
	require.Equal(t, []string{"--config", "/etc/relay/relay.yaml"}, p.Args[1:])
	p.daemon = newDaemon(t, p.Args[0], m.Data["relay.yaml"]).brisk()

	guide := readGuide(t, "kubernetes").page
	secrets["admin-token"] = "token-of-the-admin"
	var env []string
	for _, variable := range p.Env {
		secret := variable.ValueFrom.Secret
		made := fmt.Sprintf(`secret generic %s( \\\n.*)* \\\n +--from-literal=%s=`, secret.Name, secret.Key)
		require.Regexp(t, made, guide, "the guide must make each key of the Secret")
		require.Contains(t, secrets, secret.Key)
		p.env[variable.Name] = secrets[secret.Key]
		env = append(env, variable.Name+"="+secrets[secret.Key])
	}

	var err error
	p.declared, err = config.Load(config.Source{Role: config.Role(p.role), File: p.configFile(), Env: env})
	require.NoError(t, err)
	require.Empty(t, p.declared.Unused)
	p.requireMount(p.declared.DataDir, false)
	if certs != nil {
		p.requireMount(path.Dir(p.declared.TLS.Cert), true)
		p.requireMount(path.Dir(p.declared.TLS.Key), true)
		p.env["RELAY_TLS_CERT"] = certs.Cert
		p.env["RELAY_TLS_KEY"] = certs.Key
	}
	p.start()
	return p
}

func (p *pod) requireMount(dir string, readOnly bool) {
	for _, mount := range p.Mounts {
		if mount.Path == dir && mount.ReadOnly == readOnly {
			return
		}
	}
	p.t.Fatalf("no volume is mounted at %s with readOnly: %v", dir, readOnly)
}

// address takes the name of one of the container's ports, and returns the local address that the test's daemon uses for
// that port.
func (p *pod) address(portName string) string {
	own := map[string]string{p.declared.Listen: p.addr, p.declared.Admin.Listen: p.admin}
	for _, port := range p.Ports {
		if address, ok := own[fmt.Sprint("0.0.0.0:", port.Number)]; ok && port.Name == portName {
			return address
		}
	}
	p.t.Fatalf("relay does not listen on the pod's address at the port %q", portName)
	return ""
}

// command returns the command that a probe or a hook runs, with the container's environment variables.
func (p *pod) command(a action) *exec.Cmd {
	require.Equal(p.t, "relay", a.Exec.Command[0], "the image has no other program")
	args := slices.Clone(a.Exec.Command[1:])
	admin := slices.Index(args, strings.Replace(p.declared.Admin.Listen, "0.0.0.0", "127.0.0.1", 1))
	require.Positive(p.t, admin, "the command must name the admin port")
	args[admin] = p.address("admin")
	// Replace the manifest's time limit with a longer limit, because the test may run on a busy machine.
	if timeout := slices.Index(args, "--timeout"); timeout >= 0 {
		args[timeout+1] = patience.String()
	}
	cmd := relayCommand(args...)
	for _, variable := range p.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+p.env[variable.Name])
	}
	return cmd
}

// passes runs a Kubernetes probe, and reports whether the probe succeeded. Like the kubelet, it sends no token.
func (p *pod) passes(probe action) bool {
	if probe.Exec.Command != nil {
		return p.command(probe).Run() == nil
	}
	target := p.address(probe.HTTPGet.Port) + probe.HTTPGet.Path
	if probe.HTTPGet.Scheme != "HTTPS" {
		return get("http://"+target).status == http.StatusOK
	}
	transport := &http.Transport{TLSClientConfig: trusting(p.t, p.certs.Cert), DisableKeepAlives: true}
	answer, err := (&http.Client{Transport: transport, Timeout: patience}).Get("https://" + target)
	require.NoError(p.t, err)
	defer answer.Body.Close()
	return answer.StatusCode == http.StatusOK
}

func (p *pod) requireProbesToPass() {
	require.True(p.t, p.passes(p.Startup), "the startup probe")
	require.True(p.t, p.passes(p.Readiness), "the readiness probe")
	require.True(p.t, p.passes(p.Liveness), "the liveness probe")
}

// beginDrain starts the preStop hook, and waits until the pod is no longer ready. The returned function waits for the
// hook to succeed, and then stops the pod.
func (p *pod) beginDrain() (finish func()) {
	hook := p.command(p.Lifecycle.PreStop)
	require.NoError(p.t, hook.Start())
	await(p.t, "the readiness probe to fail", func() bool { return !p.passes(p.Readiness) })
	require.True(p.t, p.passes(p.Liveness), "a pod that drains is alive")
	return func() {
		require.NoError(p.t, hook.Wait())
		require.Zero(p.t, p.stop())
	}
}

func trusting(t testing.TB, certFile string) *tls.Config {
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM([]byte(readFile(t, certFile))))
	return &tls.Config{RootCAs: roots}
}
