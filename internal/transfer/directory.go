package transfer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/api"
	"holdfast/internal/postgres"
)

// directory is the data directory of a stopped server.
type directory struct{ ImportOptions }

func (*directory) close() {}

func (d *directory) path(name string) string { return filepath.Join(d.From, name) }

func (d *directory) checkStopped() error {
	if _, err := os.Stat(d.path("postmaster.pid")); err == nil {
		return fmt.Errorf("%s has a postmaster.pid; stop its server cleanly first, or import it by its URL", d.From)
	}
	return nil
}

func (d *directory) survey(context.Context) (found survey, err error) {
	text, err := os.ReadFile(d.path("PG_VERSION"))
	if err != nil {
		return found, fmt.Errorf("%s is neither a URL nor a data directory that can be read: %w", d.From, err)
	}
	major, _, _ := strings.Cut(strings.TrimSpace(string(text)), ".")
	found.version, _ = strconv.Atoi(major)
	if err := cmp.Or(checkVersion(found.version), d.checkStopped()); err != nil {
		return found, err
	}
	spaces, _ := os.ReadDir(d.path("pg_tblspc"))
	for _, space := range spaces {
		if location, err := os.Readlink(d.path("pg_tblspc/" + space.Name())); err == nil {
			return found, errTablespace(location)
		}
	}
	if err := d.readConfiguration(&found); err != nil {
		return found, err
	}
	if found.segmentSize, err = postgres.SegmentSize(d.From); err != nil {
		return found, err
	}
	found.libraries, found.locales, err = postgres.ScanCatalogs(d.From)
	return found, err
}

var configFileOption = regexp.MustCompile(`"(?:--)?config[-_]file=([^"]+)"`)

// configurationFile looks where the server was last told to, then in the directory, then where Debian keeps it.
func (d *directory) configurationFile(version int) (string, error) {
	resolved, _ := filepath.Abs(d.From)
	candidates := []string{d.path("postgresql.conf"), fmt.Sprintf("/etc/postgresql/%d/%s/postgresql.conf", version, filepath.Base(resolved))}
	options, _ := os.ReadFile(d.path("postmaster.opts"))
	if named := configFileOption.FindSubmatch(options); named != nil {
		candidates = slices.Insert(candidates, 0, string(named[1]))
	}
	for _, path := range candidates {
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("found no configuration at %s; copy postgresql.conf and pg_hba.conf into the directory", strings.Join(candidates, " or "))
}

func (d *directory) readConfiguration(found *survey) error {
	path, err := d.configurationFile(found.version)
	if err != nil {
		return err
	}
	if found.parameters, err = postgres.ReadConfiguration(path); err != nil {
		return err
	}
	altered, err := postgres.ReadConfiguration(d.path("postgresql.auto.conf"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	found.parameters = append(found.parameters, altered...)
	accessPath := filepath.Join(filepath.Dir(path), "pg_hba.conf")
	for _, parameter := range found.parameters {
		if parameter.Name == "hba_file" {
			accessPath = parameter.Value
		}
	}
	rules, err := os.ReadFile(accessPath)
	found.addAccess(string(rules))
	return err
}

// walk visits every file and directory, and follows links, since the WAL is often behind one.
func (d *directory) walk(name string, depth int, visit func(name string, info fs.FileInfo) error) error {
	info, err := os.Stat(d.path(name))
	switch {
	case err != nil:
		return err
	case depth > maxDepth:
		return fmt.Errorf("%s is nested more than %d deep; does a link lead in a circle?", d.path(name), maxDepth)
	case !info.IsDir() && !info.Mode().IsRegular(), name == "lost+found", postgres.IsScratch(postgres.DataDir + "/" + name):
		return nil
	}
	if err := visit(name, info); err != nil || !info.IsDir() {
		return err
	}
	entries, err := os.ReadDir(d.path(name))
	for _, entry := range entries {
		if err == nil {
			err = d.walk(path.Join(name, entry.Name()), depth+1, visit)
		}
	}
	return err
}

const maxDepth = 32

func (d *directory) send(ctx context.Context, u *uploader) error {
	var total, done int64
	control, err := os.ReadFile(d.path("global/pg_control"))
	err = cmp.Or(err, d.walk(".", 0, func(_ string, info fs.FileInfo) error { total += info.Size(); return nil }), u.begin(ctx))
	if err != nil {
		return err
	}
	err = d.walk(".", 0, func(name string, info fs.FileInfo) error {
		d.Progress("copying", done, total)
		if done += info.Size(); info.IsDir() {
			return u.add(ctx, api.FilePart{Path: name, Dir: true})
		}
		file, err := os.Open(d.path(name))
		if err != nil {
			return err
		}
		defer file.Close()
		return u.addFile(ctx, name, info.Size(), file)
	})
	if after, _ := os.ReadFile(d.path("global/pg_control")); err == nil && (d.checkStopped() != nil || !bytes.Equal(control, after)) {
		err = fmt.Errorf("the server of %s was started during the copy", d.From)
	}
	if err != nil {
		return err
	}
	return u.flush(ctx)
}
