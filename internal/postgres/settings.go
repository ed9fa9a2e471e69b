package postgres

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	configurationFile = "postgresql.conf"
	accessFile        = "pg_hba.conf"
	certificateFile   = "server.pem"
	socketDir         = "socket"

	// defaultMaxWAL bounds the WAL that a failover replays. PostgreSQL spreads each checkpoint's
	// writes so as to stay within it, and makes none while it is idle.
	defaultMaxWAL = 48 << 20
)

type setting struct{ name, value string }

func kilobytes(bytes int64) string { return strconv.FormatInt(bytes>>10, 10) + "kB" }

// defaults yield to the data directory's postgresql.conf and to ALTER SYSTEM.
func (c Config) defaults() []setting {
	settings := []setting{
		{"cluster_name", c.Name},
		{"shared_buffers", kilobytes(c.SharedBuffers)},
		// Parallel queries take from this before they map files. It is claimed only as it is used.
		{"min_dynamic_shared_memory", kilobytes(min(c.SharedBuffers/4, 256<<20))},
		{"max_wal_size", kilobytes(defaultMaxWAL)},
		// What remains to replay is the WAL since the last finished checkpoint began, so finishing
		// early leaves less of it.
		{"checkpoint_completion_target", "0.5"},
		// Every write of WAL waits for a majority. The WAL writer makes large ones, but a session that
		// finds the buffers full makes one for each page.
		{"wal_writer_delay", "10ms"},
		{"wal_buffers", kilobytes(min(c.SharedBuffers/8, 64<<20))},
		{"checkpoint_warning", "0"},
		{"log_checkpoints", "off"},
		// Redo takes a page's first version from the WAL, so it has next to nothing to read ahead.
		{"recovery_prefetch", "off"},
		// An import's WAL arrives as files, which a standby notices only by looking.
		{"wal_retrieve_retry_interval", c.retryInterval()},
	}
	if c.Installation.hasLZ4 {
		// Frequent checkpoints make most of the WAL page images.
		settings = append(settings, setting{"wal_compression", "lz4"})
	}
	return settings
}

func (c Config) retryInterval() string {
	if c.Follow {
		return "200ms"
	}
	return "5s"
}

// pinned go on the command line, which neither a file nor ALTER SYSTEM overrides.
func (c Config) pinned() []setting {
	return []setting{
		// A commit is acknowledged only once a majority has it.
		{"fsync", "on"},
		{"synchronous_commit", "on"},
		{"wal_sync_method", "open_datasync"},
		// A cut of the log may hold a torn page (rule 13).
		{"full_page_writes", "on"},
		// Every crash ends the mount (rule 15). A fresh one has nothing unflushed, so syncfs, which
		// does nothing on FUSE, is enough.
		{"restart_after_crash", "off"},
		{"data_sync_retry", "off"},
		{"recovery_init_sync_method", "syncfs"},
		// Filling or reusing a segment would only send more bytes through the log.
		{"wal_init_zero", "off"},
		{"wal_recycle", "off"},

		// Recovery replays all of this directory's WAL, and nothing else, before anyone connects.
		{"hot_standby", "off"},
		{"primary_conninfo", ""},
		{"restore_command", ""},
		{"archive_cleanup_command", ""},
		{"recovery_min_apply_delay", "0"},
		{"recovery_target", ""},
		{"recovery_target_lsn", ""},
		{"recovery_target_name", ""},
		{"recovery_target_time", ""},
		{"recovery_target_xid", ""},
		// An interrupted promotion leaves the history file of a timeline that was never used.
		{"recovery_target_timeline", "current"},
		// The last step of a promotion waits here for the end of the server's standard input.
		{"recovery_end_command", "read line || true"},

		// Neither kind of shared memory may outlive a kill.
		{"shared_memory_type", "mmap"},
		{"dynamic_shared_memory_type", "mmap"},

		{"data_directory", c.DataDir()},
		{"config_file", c.runPath(configurationFile)},
		{"hba_file", c.runPath(accessFile)},
		{"ident_file", filepath.Join(c.DataDir(), "pg_ident.conf")},
		{"ssl", strconv.FormatBool(len(c.Certificate) > 0)},
		{"ssl_cert_file", c.runPath(certificateFile)},
		{"ssl_key_file", c.runPath(certificateFile)},
		{"listen_addresses", c.listenAddresses()},
		{"port", strconv.Itoa(int(c.Port))},
		// Relative to the data directory, because a socket's path has at most 107 bytes.
		{"unix_socket_directories", "../../" + socketDir},
		{"logging_collector", "off"},
		{"log_destination", "stderr"},
	}
}

func (c Config) runPath(name string) string { return filepath.Join(c.RunDir, name) }

// DataDir returns the data directory.
func (c Config) DataDir() string { return filepath.Join(VolumeDir(c.RunDir), DataDir) }

func (c Config) commandLine(mode ...string) []string {
	arguments := slices.Concat([]string{c.Installation.Program("postgres")}, mode, []string{"-D", c.DataDir()})
	for _, s := range c.pinned() {
		arguments = append(arguments, "-c", s.name+"="+s.value)
	}
	return arguments
}

var escapeValue = strings.NewReplacer(`\`, `\\`, `'`, `''`, "\n", `\n`, "\r", `\r`)

// ConfigurationLine returns a line of postgresql.conf.
func ConfigurationLine(name, value string) string {
	return fmt.Sprintf("%s = '%s'\n", name, escapeValue.Replace(value))
}

// configuration has, each overriding the last: defaults, postgresql.conf, the tenant's parameters.
// PostgreSQL reads what ALTER SYSTEM wrote after those.
func (c Config) configuration() []byte {
	var text []byte
	for _, s := range append(c.defaults(), setting{"include", filepath.Join(c.DataDir(), configurationFile)}) {
		text = append(text, ConfigurationLine(s.name, s.value)...)
	}
	return append(text, ConfigurationLines(c.Settings.Parameters)...)
}

// writeRunDir writes the files that belong to this node, not to the data directory.
func (c Config) writeRunDir() error {
	files := map[string][]byte{configurationFile: c.configuration(), accessFile: c.accessRules(), certificateFile: c.Certificate}
	for name, content := range files {
		if err := c.Account.writeFile(c.runPath(name), content); err != nil {
			return err
		}
	}
	if err := c.Account.MakeDir(c.runPath(socketDir)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
