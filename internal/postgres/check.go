package postgres

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"holdfast/internal/api"
)

// IsPinned reports whether Holdfast sets a parameter itself, so that no tenant's settings may.
func IsPinned(name string) bool {
	return strings.HasPrefix(name, "ssl") && strings.HasSuffix(name, "_file") ||
		slices.ContainsFunc(Config{}.pinned(), func(s setting) bool { return s.name == name })
}

// replicationSwitches make a server feed its archive, or wait for its standbys.
var replicationSwitches = []string{"archive_mode", "synchronous_standby_names", "synchronized_standby_slots"}

// IsOfOneServer reports whether a parameter is about a server's own archive or standbys, which its copies lack.
func IsOfOneServer(name string) bool {
	return strings.HasPrefix(name, "archive_") || slices.Contains(replicationSwitches, name)
}

// CheckParameters has PostgreSQL itself say whether it knows some parameters and takes their values.
func (i Installation) CheckParameters(ctx context.Context, parameters []api.Parameter) error {
	for _, parameter := range parameters {
		switch err := parameter.Check(); {
		case err != nil:
			return err
		case parameter.Reset:
			continue
		case IsPinned(parameter.Name):
			return api.Refuse(api.Invalid, "%s is set by Holdfast, because durability or failover depends on it", parameter.Name)
		case IsOfOneServer(parameter.Name):
			return api.Refuse(api.Invalid, "%s would apply to every branch; use ALTER SYSTEM on the one that should have it", parameter.Name)
		case strings.HasSuffix(parameter.Name, "_preload_libraries"):
			for _, name := range LibraryNames(strings.Split(parameter.Value, ",")) {
				if !slices.Contains(i.Libraries, name) {
					return api.Refuse(api.Invalid, "%s: PostgreSQL %d has no library %q here", parameter.Name, i.Version, name)
				}
			}
		}
	}
	dir, err := os.MkdirTemp("", "holdfast-check-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.WriteFile(filepath.Join(dir, configurationFile), []byte(ConfigurationLines(parameters)), 0o600); err != nil {
		return err
	}
	// With -C first it only reads its settings, which even root may do.
	command := exec.CommandContext(ctx, i.Program("postgres"), "-C", "port", "-D", dir)
	command.Env = environment()
	output, err := command.CombinedOutput()
	if reasons := objection.FindAllSubmatch(output, maxCauseLines); err != nil && len(reasons) > 0 {
		var lines []string
		for _, reason := range reasons {
			lines = append(lines, string(reason[1]))
		}
		return api.Refuse(api.Invalid, "%s", strings.Join(lines, "; "))
	}
	return err
}

var objection = regexp.MustCompile(`(?m)(?:LOG|HINT|DETAIL):  (.*?)(?: in file ".*)?$`)
