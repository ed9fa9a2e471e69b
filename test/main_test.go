// Package test runs the built program on real processes, mounts and PostgreSQL. A cluster mostly
// waits, so one runs on each core; tests that saturate the machine run alone.
package test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

// holdfast is the program under test.
var holdfast string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "holdfast-test-")
	if err == nil {
		holdfast = filepath.Join(dir, "holdfast")
		err = errors.Join(os.Chmod(dir, 0o755), build(holdfast))
	}
	status := 1
	if err == nil {
		_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

func build(path string, flags ...string) error {
	if output, err := exec.Command("go", slices.Concat([]string{"build", "-o", path}, flags, []string{"../cmd/holdfast"})...).CombinedOutput(); err != nil {
		return fmt.Errorf("build: %w: %s", err, output)
	}
	return nil
}
