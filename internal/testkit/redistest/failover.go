package redistest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Sentinel is a group of three test servers: a Redis master, its replica, and a Redis Sentinel that watches them.
type Sentinel struct{ sentinel, master, replica *Server }

// StartSentinel runs a master, a replica and a Sentinel. It returns once a failover is possible.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	return (*TLS)(nil).StartSentinel(t)
}

// StartSentinel runs a Redis master, a replica and a Sentinel that speak TLS. It returns once a failover is possible.
func (certs *TLS) StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	s := &Sentinel{master: certs.Start(t)}
	s.replica = certs.Start(t, "--replicaof", host, s.master.port())
	s.replica.awaitCopyOf(s.master)
	config := fmt.Sprintf("sentinel monitor main %s %s 1\n", host, s.master.port()) +
		"sentinel down-after-milliseconds main 2000\n" +
		"sentinel failover-timeout main 5000\n"
	s.sentinel = start(t, certs, config+userConfig(t, sentinelUser), func() []string { return []string{"--sentinel"} })
	s.sentinel.awaitReply("master-link-status ok", "sentinel", "replicas", "main")
	return s
}

// URL returns a redis+sentinel:// URL.
func (s *Sentinel) URL() string {
	return s.sentinel.tls.scheme() + "+sentinel://" + s.sentinel.Addr + "/main"
}

// FailOver kills the master once its replica has caught up, and waits for the replica's promotion.
func (s *Sentinel) FailOver() {
	s.replica.awaitCopyOf(s.master)
	s.master.Kill()
	s.sentinel.awaitReply(s.replica.port(), "sentinel", "get-master-addr-by-name", "main")
}

// RequireNoDenials fails the test if the Sentinel or the replica has refused any command for lack of permission.
func (s *Sentinel) RequireNoDenials() {
	s.sentinel.RequireNoDenials()
	s.replica.RequireNoDenials()
}

// A Cluster is a Redis Cluster with three masters, for tests. It needs Redis 7 or later, because earlier versions
// cannot choose the port on which the servers talk to each other.
type Cluster struct {
	t       testing.TB
	tls     *TLS
	masters []*Server
}

const (
	slots  = 16384
	shards = 3
)

// StartCluster runs a Redis Cluster, and returns once the Cluster is ready to serve every key.
func StartCluster(t testing.TB) *Cluster {
	t.Helper()
	return (*TLS)(nil).StartCluster(t)
}

// StartCluster runs a Redis Cluster that speaks TLS, and returns once the Cluster is ready to serve every key.
func (certs *TLS) StartCluster(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{t: t, tls: certs}
	for i := range shards {
		master := c.join()
		master.Do("cluster", "addslotsrange", (i*slots+shards-1)/shards, ((i+1)*slots+shards-1)/shards-1)
		c.masters = append(c.masters, master)
	}
	c.awaitAll("cluster_state:ok", "cluster", "info")
	return c
}

// join starts a Redis server, and adds it to the Cluster by introducing it to the existing masters.
func (c *Cluster) join() *Server {
	var bus string
	node := start(c.t, c.tls, serverConfig(c.t), func() []string {
		bus = freePort(c.t)
		return []string{
			"--cluster-enabled",
			"yes",
			"--cluster-port",
			bus,
			"--cluster-node-timeout",
			"2000",
			"--cluster-replica-validity-factor",
			"0",
		}
	})
	node.Do("cluster", "set-config-epoch", len(c.masters)+1)
	for _, master := range c.masters {
		master.Do("cluster", "meet", host, node.port(), bus)
	}
	return node
}

// URL returns a redis+cluster:// URL that lists the address of every master.
func (c *Cluster) URL() string {
	var seeds []string
	for _, master := range c.masters {
		seeds = append(seeds, master.Addr)
	}
	return c.tls.scheme() + "+cluster://" + strings.Join(seeds, ",")
}

// FailOver adds a replica to the master that stores the given key, and kills the master once the replica has caught up.
// It waits until the Cluster has promoted the replica.
func (c *Cluster) FailOver(key string) {
	_, shard := c.locate(key)
	master := c.masters[shard]
	replica := c.join()
	id := master.Do("cluster", "myid")
	Await(c.t, "the replica to know its master", func() bool {
		return replica.Client.Do(c.t.Context(), "cluster", "replicate", id).Err() == nil
	})
	replica.awaitCopyOf(master)
	c.awaitAll(replica.Addr, "cluster", "replicas", id)

	master.Kill()
	c.masters = slices.Replace(c.masters, shard, shard+1, replica)
	replica.awaitReply("role:master", "info", "replication")
	c.awaitAll("cluster_state:ok", "cluster", "info")
}

// BeginMigration starts to move a key's hash slot (the unit in which Redis Cluster assigns keys) to another master, and
// leaves the move unfinished. The keys are on the new master, but the old master still owns the slot. So the old master
// answers clients with the redirect ASK.
func (c *Cluster) BeginMigration(key string) {
	slot, shard := c.locate(key)
	from := c.masters[shard]
	to := c.masters[(shard+1)%shards]
	to.Do("cluster", "setslot", slot, "importing", from.Do("cluster", "myid"))
	from.Do("cluster", "setslot", slot, "migrating", to.Do("cluster", "myid"))
	for _, key := range from.Do("cluster", "getkeysinslot", slot, 1000).([]any) {
		from.Do("migrate", host, to.port(), key, 0, patience.Milliseconds())
	}
}

// RequireNoDenials fails the test if any master has refused a command for lack of permission.
func (c *Cluster) RequireNoDenials() {
	for _, master := range c.masters {
		master.RequireNoDenials()
	}
}

func (c *Cluster) locate(key string) (slot, shard int) {
	slot = int(c.masters[0].Do("cluster", "keyslot", key).(int64))
	return slot, slot * shards / slots
}

func (c *Cluster) awaitAll(want string, command ...any) {
	for _, master := range c.masters {
		master.awaitReply(want, command...)
	}
}

func (s *Server) awaitReply(want string, command ...any) {
	Await(s.t, fmt.Sprintf("%q from %v", want, command), func() bool {
		return strings.Contains(fmt.Sprint(s.Client.Do(s.t.Context(), command...).Val()), want)
	})
}

// awaitCopyOf waits until the replica s has copied all the data that the given master has now.
func (s *Server) awaitCopyOf(master *Server) {
	s.awaitReply("master_link_status:up", "info", "replication")
	want := master.offset()
	Await(s.t, "the replica to catch up", func() bool { return s.offset() >= want })
}

func (s *Server) offset() (offset int64) {
	_, rest, _ := strings.Cut(s.Do("info", "replication").(string), "\nmaster_repl_offset:")
	_, err := fmt.Sscan(rest, &offset)
	require.NoError(s.t, err)
	return offset
}
