package postgres

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// The major versions whose files and settings this package knows.
const (
	OldestVersion = 15
	NewestVersion = 18
	// Before this minor release the oldest version makes hard links, which a volume does not have.
	oldestMinor = 11
)

const installAdvice = "install it (Debian or Ubuntu: apt install postgresql), or name its bin directory with --pg-bin"

// Installation is one major version of PostgreSQL on this machine.
type Installation struct {
	Version int
	// Bin is the directory of its programs.
	Bin string
	// Libraries are the names of its loadable modules, in order.
	Libraries []string

	hasLZ4 bool
}

// Program returns the path of one of its programs, such as "psql".
func (i Installation) Program(name string) string { return filepath.Join(i.Bin, name) }

// Find returns one installation of each supported version, the newest first. It looks in bin, or
// if that is empty, on the PATH and where packages put PostgreSQL.
func Find(bin string) ([]Installation, error) {
	if bin != "" {
		installation, err := inspect(bin)
		if err != nil {
			return nil, fmt.Errorf("no usable PostgreSQL in %s: %w; name the directory that holds postgres and initdb", bin, err)
		}
		return []Installation{installation}, nil
	}
	var found []Installation
	var unusable []string
	for _, dir := range usualPlaces() {
		installation, err := inspect(dir)
		switch {
		case err != nil:
			unusable = append(unusable, fmt.Sprintf(" (%s: %v)", dir, err))
		case !slices.ContainsFunc(found, func(other Installation) bool { return other.Version == installation.Version }):
			found = append(found, installation)
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("no PostgreSQL server of version %d to %d is installed%s; %s",
			OldestVersion, NewestVersion, strings.Join(unusable, ""), installAdvice)
	}
	slices.SortFunc(found, func(a, b Installation) int { return cmp.Compare(b.Version, a.Version) })
	return found, nil
}

func usualPlaces() []string {
	var dirs []string
	for _, pattern := range []string{"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/usr/local/pgsql/bin"} {
		servers, _ := filepath.Glob(pattern + "/postgres")
		for _, server := range servers {
			dirs = append(dirs, filepath.Dir(server))
		}
	}
	if server, err := exec.LookPath("postgres"); err == nil {
		dirs = append(dirs, filepath.Dir(server))
	}
	return dirs
}

func inspect(bin string) (Installation, error) {
	bin, err := filepath.Abs(bin)
	if err != nil {
		return Installation{}, err
	}
	installation := Installation{Bin: bin}
	for _, program := range []string{"postgres", "initdb"} {
		if _, err := exec.LookPath(installation.Program(program)); err != nil {
			return Installation{}, fmt.Errorf("it has no program %s", program)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	output, err := exec.CommandContext(ctx, installation.Program("postgres"), "--version").CombinedOutput()
	if err != nil {
		return Installation{}, fmt.Errorf("postgres --version: %w: %s", err, strings.TrimSpace(string(output)))
	}
	minor := 0 // A beta has none.
	if found, _ := fmt.Sscanf(string(output), "postgres (PostgreSQL) %d.%d", &installation.Version, &minor); found == 0 {
		return Installation{}, errors.New("its postgres does not report a version of PostgreSQL")
	}
	if installation.Version < OldestVersion || installation.Version > NewestVersion {
		return Installation{}, fmt.Errorf("it is version %d, and Holdfast runs %d to %d", installation.Version, OldestVersion, NewestVersion)
	}
	if installation.Version == OldestVersion && minor < oldestMinor {
		return Installation{}, fmt.Errorf("it is version %d.%d; update it to %[1]d.%[3]d or later", OldestVersion, minor, oldestMinor)
	}
	installation.hasLZ4 = linksTo(installation.Program("postgres"), "liblz4.")
	installation.Libraries = librariesNear(bin)
	return installation, nil
}

// librariesNear lists the directory that has PL/pgSQL, which every server comes with.
func librariesNear(bin string) (names []string) {
	server, _ := filepath.EvalSymlinks(filepath.Join(bin, "postgres"))
	for _, dir := range []string{"lib", "lib/postgresql", "lib64", "lib64/pgsql"} {
		entries, _ := os.ReadDir(filepath.Join(server, "../..", dir))
		names = nil
		for _, entry := range entries {
			// A linker's library is a link to its versioned file. A module such as libpgrouting is not.
			forLinker := strings.HasPrefix(entry.Name(), "lib") && !entry.Type().IsRegular()
			if name, ok := strings.CutSuffix(entry.Name(), ".so"); ok && !forLinker {
				names = append(names, name)
			}
		}
		if slices.Contains(names, "plpgsql") {
			slices.Sort(names)
			return names
		}
	}
	return nil
}

// linksTo tells how a server was built without pg_config, which many packages leave out.
func linksTo(program, library string) bool {
	file, err := elf.Open(program)
	if err != nil {
		return false
	}
	defer file.Close()
	libraries, _ := file.ImportedLibraries()
	return slices.ContainsFunc(libraries, func(name string) bool { return strings.HasPrefix(name, library) })
}
