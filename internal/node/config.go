package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/id"
	"holdfast/internal/timing"
)

// Config is a node's configuration file. A zero takes the default. The node's name is not here:
// its certificate has it.
type Config struct {
	// Address is the host:port at which other nodes and administrators reach this node. Clients of
	// PostgreSQL use the same host.
	Address string `toml:"address"`
	// Listen is the IP address to bind, if that is not Address's host.
	Listen string `toml:"listen,omitempty"`
	// Bucket is a directory or an s3:// URL.
	Bucket string `toml:"bucket"`
	// Dir holds the node's data.
	Dir string `toml:"dir,omitempty"`
	// Credentials and PostgresCredentials are PEM files: the node's own, and what PostgreSQL shows
	// its clients.
	Credentials         string `toml:"credentials,omitempty"`
	PostgresCredentials string `toml:"postgres_credentials,omitempty"`

	Roles []api.Role `toml:"roles,omitempty"`
	Zone  string     `toml:"zone,omitempty"`
	// Weight ranks the node in elections.
	Weight uint8 `toml:"weight,omitempty"`

	// Timing names a set of time-outs, of which the next five replace single ones.
	Timing       string   `toml:"timing,omitempty"`
	Tdiff        Duration `toml:"tdiff,omitempty"`
	Tst          Duration `toml:"tst,omitempty"`
	Heartbeat    Duration `toml:"heartbeat,omitempty"`
	OfflineAfter Duration `toml:"offline_after,omitempty"`
	Lease        Duration `toml:"lease,omitempty"`

	// ReplaceAfter is how long a node may stay away before its copies are made elsewhere.
	ReplaceAfter Duration `toml:"replace_after,omitempty"`
	// UploadEvery is the longest that a change waits before it is sent to the bucket.
	UploadEvery Duration `toml:"upload_every,omitempty"`

	PageserverDisk   Size `toml:"pageserver_disk,omitempty"`
	PageserverMemory Size `toml:"pageserver_memory,omitempty"`
	ComputeCache     Size `toml:"compute_cache,omitempty"`
	SharedBuffers    Size `toml:"shared_buffers,omitempty"`

	PostgresBin string     `toml:"pg_bin,omitempty"`
	LogLevel    slog.Level `toml:"log_level,omitempty"`

	// Peers has the addresses of other nodes. The catalog supplies the rest once a voter answers.
	Peers map[id.Node]string `toml:"peers,omitempty"`
}

// The files beside a configuration file, unless it names others.
const (
	defaultDir                 = "data"
	defaultCredentials         = "node.pem"
	defaultPostgresCredentials = "postgres.pem"
)

// minCache is the least that any cache needs to be of use.
const minCache Size = 1 << 20

// allRoles returns the roles of a node whose configuration names none.
func allRoles() []api.Role {
	return []api.Role{api.ControllerRole, api.SafekeeperRole, api.PageserverRole, api.ComputeRole, api.EndpointRole}
}

// companions has, for a role, the one without which it cannot work.
var companions = map[api.Role]api.Role{api.ControllerRole: api.SafekeeperRole, api.ComputeRole: api.EndpointRole}

// Has reports whether the node has a role.
func (c Config) Has(role api.Role) bool { return len(c.Roles) == 0 || slices.Contains(c.Roles, role) }

// Host returns the host of Address.
func (c Config) Host() string {
	host, _, _ := net.SplitHostPort(c.Address)
	return host
}

// Port returns the port of Address.
func (c Config) Port() uint16 {
	_, port, _ := net.SplitHostPort(c.Address)
	number, _ := strconv.ParseUint(port, 10, 16)
	return uint16(number)
}

// bindHost is where the node's ports are opened.
func (c Config) bindHost() string { return cmp.Or(c.Listen, c.Host()) }

func (c Config) bindAddress() string {
	return net.JoinHostPort(c.bindHost(), strconv.Itoa(int(c.Port())))
}

// RoleDir returns where a role keeps its files.
func (c Config) RoleDir(role api.Role) string { return filepath.Join(c.Dir, string(role)) }

// Resolved returns the configuration with its default paths filled in, and with relative ones
// taken from base.
func (c Config) Resolved(base string) Config {
	resolve := func(path string) string {
		if path == "" || filepath.IsAbs(path) || strings.Contains(path, "://") {
			return path
		}
		return filepath.Join(base, path)
	}
	c.Dir = resolve(cmp.Or(c.Dir, defaultDir))
	c.Credentials = resolve(cmp.Or(c.Credentials, defaultCredentials))
	c.PostgresCredentials = resolve(cmp.Or(c.PostgresCredentials, defaultPostgresCredentials))
	c.Bucket, c.PostgresBin = resolve(c.Bucket), resolve(c.PostgresBin)
	return c
}

// Settings returns the node's time-outs.
func (c Config) Settings() (timing.Settings, error) {
	settings, err := timing.Preset(cmp.Or(c.Timing, timing.PresetNames()[0]))
	if err != nil {
		return settings, err
	}
	chosen := func(d Duration) *time.Duration {
		if d == 0 {
			return nil
		}
		return new(time.Duration(d))
	}
	return settings.With(timing.Overrides{
		Tdiff: chosen(c.Tdiff), Tst: chosen(c.Tst), Heartbeat: chosen(c.Heartbeat), OfflineAfter: chosen(c.OfflineAfter), Lease: chosen(c.Lease),
	})
}

// settingError blames one key of a configuration.
type settingError struct {
	key string
	err error
}

func (e *settingError) Error() string { return e.key + ": " + e.err.Error() }

// Check returns the first thing that is wrong with the configuration.
func (c Config) Check() error {
	_, timingErr := c.Settings()
	checks := []settingError{
		{"address", checkAddress(c.Address)},
		{"listen", checkListen(c.Listen)},
		{"bucket", checkBucket(c.Bucket)},
		{"roles", checkRoles(c.Roles)},
		{"timing", timingErr},
		{"pageserver_disk", checkCache(c.PageserverDisk)},
		{"pageserver_memory", checkCache(c.PageserverMemory)},
		{"compute_cache", checkCache(c.ComputeCache)},
		{"shared_buffers", checkCache(c.SharedBuffers)},
	}
	for _, name := range slices.Sorted(maps.Keys(c.Peers)) {
		checks = append(checks, settingError{"peers." + string(name), cmp.Or(catalog.CheckName("node", string(name)), checkAddress(c.Peers[name]))})
	}
	for _, check := range checks {
		if check.err != nil {
			return &check
		}
	}
	return nil
}

func checkAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	if number, _ := strconv.ParseUint(port, 10, 32); err != nil || host == "" || number == 0 || number > 65535 {
		return fmt.Errorf("%q is not a host and a port, as in \"db1.example.com:7400\"", address)
	}
	if net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("nobody can connect to %s; give the node's own address, and set listen to bind all", host)
	}
	return nil
}

func checkListen(listen string) error {
	if listen != "" && net.ParseIP(listen) == nil {
		return fmt.Errorf("%q is not an IP address, as in \"0.0.0.0\"", listen)
	}
	return nil
}

func checkBucket(location string) error {
	if location == "" {
		return errors.New("not set; give a directory or s3://bucket/prefix")
	}
	return nil
}

func checkRoles(roles []api.Role) error {
	for _, role := range roles {
		if !slices.Contains(allRoles(), role) {
			return fmt.Errorf("%q is not one of %v", role, allRoles())
		}
		if companion, ok := companions[role]; ok && !slices.Contains(roles, companion) {
			return fmt.Errorf("%s needs %s on the same node; add it", role, companion)
		}
	}
	return nil
}

func checkCache(size Size) error {
	if size != 0 && size < minCache {
		return fmt.Errorf("%d bytes is below the minimum of 1 MiB; give a unit, as in \"512 MiB\"", size)
	}
	return nil
}
