package pageserver

import (
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"holdfast/internal/timing"
)

func TestOneLayerMayBeWrittenTwiceAtOnce(t *testing.T) {
	var bothWritten sync.WaitGroup
	bothWritten.Add(2)
	files, err := openLayerFiles(Options{Dir: t.TempDir(), DiskBytes: 1 << 20, Timing: timing.Classic(), WriteFile: func(path string, data []byte, mode os.FileMode) error {
		defer bothWritten.Wait()
		defer bothWritten.Done()
		return os.WriteFile(path, data, mode)
	}})
	require.NoError(t, err)

	var writers errgroup.Group
	for range 2 {
		writers.Go(func() error { return files.write(fileKey{}, []byte("layer"), false) })
	}
	require.NoError(t, writers.Wait())
	require.Empty(t, files.fault())
	read := make([]byte, 5)
	require.NoError(t, files.readAt(fileKey{}, read, 0, true))
	require.Equal(t, "layer", string(read))
}
