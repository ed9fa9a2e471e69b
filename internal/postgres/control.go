package postgres

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"os"
	"path/filepath"

	"holdfast/internal/api"
)

// control is what a start needs from global/pg_control, whose fields are at the same offsets in
// every supported version. PostgreSQL checks the file's checksum itself before it acts on it.
//
//	 16      136                 152                 172         228
//	-+-------+-------------------+-------------------+-----------+------------------+-
//	 | state | min recovery (8B) | backup start (8B) | wal_level | WAL segment size |
//	-+-------+-------------------+-------------------+-----------+------------------+-
type control struct {
	shutDown         bool
	minRecoveryPoint uint64
	// withinBackup says that a recovery has used up a base backup's label, but not reached its end.
	withinBackup bool
	minimalWAL   bool
	segmentSize  int64
}

const (
	controlPrefixSize = 232
	stateShutDown     = 1
	walLevelMinimal   = 0
)

func readControl(dataDir string) (control, error) {
	content, err := os.ReadFile(filepath.Join(dataDir, "global", "pg_control"))
	if err != nil {
		return control{}, err
	}
	return parseControl(content)
}

func parseControl(content []byte) (control, error) {
	if len(content) < controlPrefixSize {
		return control{}, fmt.Errorf("global/pg_control has only %d bytes", len(content))
	}
	order := binary.NativeEndian
	c := control{
		shutDown:         order.Uint32(content[16:]) == stateShutDown,
		minRecoveryPoint: order.Uint64(content[136:]),
		withinBackup:     order.Uint64(content[152:]) != 0,
		minimalWAL:       order.Uint32(content[172:]) == walLevelMinimal,
		segmentSize:      int64(order.Uint32(content[228:])),
	}
	if bits.OnesCount64(uint64(c.segmentSize)) != 1 || c.segmentSize < 1<<20 || c.segmentSize > 1<<30 {
		return control{}, fmt.Errorf("global/pg_control gives WAL segments an impossible size, %d", c.segmentSize)
	}
	return c, nil
}

// promotable reports whether to recover as a standby that is promoted at once. That replays the
// same WAL as crash recovery does, but takes writes before the next checkpoint instead of after.
//
// It would do harm in three cases:
//   - After a clean shutdown it would empty the unlogged tables.
//   - From a promotion until the next checkpoint, the minimum recovery point is set but stale. A
//     standby would take it for the point of consistency, and panic at a later record for a page
//     that was since dropped. Crash recovery ignores it.
//   - A standby refuses WAL that was written with wal_level=minimal.
func (c control) promotable() bool {
	return !c.shutDown && c.minRecoveryPoint == 0 && !c.minimalWAL
}

// SegmentSize returns the size of a data directory's WAL segments.
func SegmentSize(dataDir string) (int64, error) {
	state, err := readControl(dataDir)
	return state.segmentSize, err
}

// RoomForSegments returns the parameters, if any, without which a server with large WAL segments
// does not start: each limit on the WAL must hold two.
func RoomForSegments(size int64) []api.Parameter {
	if 2*size <= defaultMaxWAL {
		return nil
	}
	return []api.Parameter{{Name: "min_wal_size", Value: kilobytes(2 * size)}, {Name: "max_wal_size", Value: kilobytes(3 * size)}}
}
