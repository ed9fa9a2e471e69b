package transfer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/api"
	"holdfast/internal/node/admin"
	"holdfast/internal/postgres"
)

// survey is what a source needs of the cluster that takes it in.
type survey struct {
	version     int
	segmentSize int64
	parameters  []api.Parameter
	access      []api.AccessRule
	libraries   []string
	locales     []string
	// unported are the access rules that have no equivalent here.
	unported []string
}

func checkVersion(version int) error {
	if version < postgres.OldestVersion || version > postgres.NewestVersion {
		return fmt.Errorf("the source is PostgreSQL %d, and Holdfast runs %d to %d; upgrade it first", version, postgres.OldestVersion, postgres.NewestVersion)
	}
	return nil
}

func errTablespace(location string) error {
	return fmt.Errorf("the source has a tablespace in %s, which would not be replicated; move its tables to pg_default and drop it first", location)
}

// ofTheMachine reports whether a parameter describes the source's machine or its own replication,
// and so must stay behind.
func ofTheMachine(name string) bool {
	return postgres.IsPinned(name) || postgres.IsOfOneServer(name) || strings.HasPrefix(name, "unix_socket_") || slices.Contains([]string{
		"external_pid_file", "cluster_name", "shared_buffers", "huge_pages", "max_wal_size", "min_wal_size", "checkpoint_completion_target",
		"primary_slot_name", "promote_trigger_file",
	}, name)
}

var joinContinued = strings.NewReplacer("\\\r\n", "", "\\\n", "")

// addAccess takes over those rules for TCP connections that it can from some lines of pg_hba.conf.
func (s *survey) addAccess(text string) {
	for line := range strings.Lines(joinContinued.Replace(text)) {
		line, _, _ = strings.Cut(line, "#") // ParseAccess would end a comment at a semicolon.
		line = strings.Join(strings.Fields(line), " ")
		if rules, err := api.ParseAccess(line); err == nil {
			s.access = append(s.access, rules...)
		} else if strings.HasPrefix(line, "host") || strings.HasPrefix(line, "include") {
			s.unported = append(s.unported, line)
		}
	}
}

// adapt checks that the cluster can run the source, and returns the configuration files for it.
func (s *survey) adapt(ctx context.Context, client *admin.Client, notice func(string)) (map[string]string, error) {
	var kept []api.Parameter
	var dropped []string
	for _, parameter := range s.parameters {
		if ofTheMachine(parameter.Name) {
			dropped = append(dropped, parameter.Name)
		} else {
			kept = append(kept, parameter)
		}
	}
	kept = append(kept, postgres.RoomForSegments(s.segmentSize)...)
	// A locale that a node lacks is refused as the value of any of the lc_ parameters.
	for _, locale := range s.locales {
		if err := client.CheckSettings(ctx, s.version, api.Settings{Parameters: []api.Parameter{{Name: "lc_monetary", Value: locale}}}, true); err != nil {
			return nil, fmt.Errorf("the source needs PostgreSQL %d with the locale %s on every compute: %w", s.version, locale, err)
		}
	}
	// Holdfast's own superuser comes first, since the source's rules cannot know of it.
	own, _ := api.ParseAccess("all,replication holdfast all")
	s.access = append(own, s.access...)
	if err := client.CheckSettings(ctx, s.version, api.Settings{Parameters: kept, Access: s.access}, true); err != nil {
		return nil, fmt.Errorf("the source's settings do not work on the cluster: %w", err)
	}
	if slices.Sort(dropped); len(dropped) > 0 {
		notice("Holdfast chooses these settings itself: " + strings.Join(slices.Compact(dropped), ", "))
	}
	for _, rule := range s.unported {
		notice(fmt.Sprintf("This access rule is left out (see `holdfast tenant set --help`): %.200q", rule))
	}
	return map[string]string{
		"postgresql.conf":      "# The settings of the server that this one was imported from.\n" + postgres.ConfigurationLines(kept),
		"postgresql.auto.conf": "", "pg_ident.conf": "",
		// Only an export uses this one.
		"pg_hba.conf": "local all all scram-sha-256\nhost all,replication all localhost scram-sha-256\n",
	}, nil
}
