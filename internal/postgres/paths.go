package postgres

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// A volume holds the data directory, and beside it the file that says whose it is.
const (
	// DataDir is the data directory's name in a volume.
	DataDir     = "data"
	lineageFile = "lineage"

	lockFileName    = "postmaster.pid"
	standbySignal   = "standby.signal"
	recoverySignal  = "recovery.signal"
	promoteSignal   = "promote"
	alterSystemFile = "postgresql.auto.conf"
	walDir          = "pg_wal"
	slotsDir        = "pg_replslot"
)

// VolumeDir returns where a server's volume is mounted.
func VolumeDir(runDir string) string { return filepath.Join(runDir, "volume") }

// IsScratch reports whether a path in the volume means something only to one run of the server.
func IsScratch(name string) bool {
	_, inDataDir, _ := strings.Cut(name, "/")
	dir, base := path.Split(inDataDir)
	switch dir {
	case "":
		return slices.Contains([]string{lockFileName, "postmaster.opts", standbySignal, recoverySignal, promoteSignal}, base)
	case "pg_dynshmem/", "pg_stat_tmp/", "pg_notify/", "pg_snapshots/":
		return true
	case slotsDir + "/": // Users name their slots.
		return false
	}
	return base == "pgsql_tmp" || strings.HasPrefix(base, "pg_internal.init")
}

// IsWAL reports whether a path in the volume is a file that commits are written to.
func IsWAL(name string) bool { return path.Dir(name) == DataDir+"/"+walDir }
