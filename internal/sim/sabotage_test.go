//go:build all

package sim

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// sabotage breaks one rule in a copy of one file. The simulator must object with the given words.
type sabotage struct{ name, file, sound, broken, objection string }

var sabotages = []sabotage{
	{"no start-working record", "redolog/writer.go",
		"w.tail.add(Entry{Term: w.config.Term, Time: w.time, Kind: kind})",
		"w.tail.add(Entry{Term: w.config.Term, Time: w.time, Kind: max(kind, MembersChange)})", "rule 3"},
	{"acknowledging before the flush", "safekeeper/replica.go", "s.reply(r.writer, ack)", "s.env.Send(r.writer, ack)", "rule [12]"},
	{"promising before the flush", "safekeeper/replica.go", "s.reply(to, &redolog.Promise{", "s.env.Send(to, &redolog.Promise{", "rule 2"},
	{"a minority commits", "redolog/config.go", "return values[(len(values)-1)/2]", "return values[len(values)-1]", "rule 1"},
	{"the longest log is the newest", "redolog/takeover.go", "cmp.Compare(a.History.Last().ID.Term, b.History.Last().ID.Term), ", "", "rule [13]"},
	{"readers see uncommitted entries", "safekeeper/readers.go", "fetch.Query, r.Commit, fetch.Query.Epoch", "fetch.Query, r.End, fetch.Query.Epoch", "rule 4"},
	{"no joint configuration", "redolog/members.go", "Config{Members: config.Members, Incoming: w.wanted}", "Config{Members: w.wanted}", "rule 5"},
	{"trimming what one shard has uploaded", "controller/catalog/state.go", "i == 0 || uploaded < lowest", "uploaded > lowest", "rule 6"},
	{"no new generation", "controller/reconciler/shards.go", "shard.Generation++", "shard.Generation = max(shard.Generation, 1)", "rule 7"},
	{"no generation validation", "pageserver/ledger/ledger.go",
		"validated.Generation == l.generation && len(l.doomed) > 0 && l.doomed[0].sequence <= validated.Sequence", "len(l.doomed) > 0", "rule 8"},
	{"a branch without a pin", "controller/reconciler/lifecycle.go", "case pin.Branch == 0:", "case false:", "rule 8"},
	{"no waiting for the old lease", "redolog/takeover.go", "if len(adopted.History) == 0 {", "if true {", "rule 10"},
	{"restoring without fencing", "controller/reconciler/lifecycle.go", "if replaced.TermDuty != api.Fence || !replaced.Served {", "if false {", "rule 10"},
	{"no abstention", "election/election.go", "elector.abstain(now)", "", "both lead"},
	{"heartbeats take no detour", "controller/heartbeat/monitor.go", "range m.relaysTo(p) {", "range m.relaysTo(p)[:0] {", "rule 1[12]"},
}

func TestTheSimulatorNoticesSabotage(t *testing.T) {
	for _, s := range sabotages {
		t.Run(s.name, func(t *testing.T) {
			original, err := filepath.Abs(filepath.Join("..", s.file))
			require.NoError(t, err)
			source, err := os.ReadFile(original)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), s.sound), "the code to break has changed")
			dir := t.TempDir()
			replacement, overlay := filepath.Join(dir, "broken.go"), filepath.Join(dir, "overlay.json")
			require.NoError(t, os.WriteFile(replacement, []byte(strings.Replace(string(source), s.sound, s.broken, 1)), 0o600))
			require.NoError(t, os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace": {%q: %q}}`, original, replacement), 0o600))
			output, err := exec.Command("go", "test", "-overlay", overlay, "-vet=off", "-run", "TestSeeds", ".", "-seeds", "20000", "-until", s.objection).CombinedOutput()
			require.Error(t, err)
			require.Regexp(t, `at \S+: .*`+s.objection, string(output))
			t.Log(regexp.MustCompile(`at \S+: .*` + s.objection + `.*\n.*`).FindString(string(output)))
		})
	}
}
