package postgres

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
)

func TestConfigurationValuesSurviveTheirFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "postgresql.conf")
	value := "it's a \\ # not a comment\ninclude = 'x'"
	require.NoError(t, os.WriteFile(path, []byte("\ufeff# comment\r\ninclude_if_exists 'none'\n"+ConfigurationLine("a.b", value)+"Port 5432#x\n"), 0o600))
	parameters, err := ReadConfiguration(path)
	require.NoError(t, err)
	require.Equal(t, []api.Parameter{{Name: "a.b", Value: value}, {Name: "port", Value: "5432"}}, parameters)

	require.NoError(t, os.WriteFile(path, []byte("include 'postgresql.conf'"), 0o600))
	_, err = ReadConfiguration(path)
	require.ErrorContains(t, err, "nested")
}

// firstMatch is how PostgreSQL picks a rule, by address alone.
func firstMatch(rules []api.AccessRule, client netip.Addr) string {
	for _, rule := range rules {
		if network, err := netip.ParsePrefix(rule.Network); err != nil || network.Contains(client) {
			return rule.Users
		}
	}
	return "all" // as the rule that rejects says
}

func TestARelayedClientMeetsTheRuleThatADirectOneWould(t *testing.T) {
	networks := []string{"all", "0.0.0.0/0", "10.0.0.0/8", "10.1.0.0/16", "10.1.2.3", "127.0.0.0/8", "fd00::/8", "fd00:1::/32"}
	for seed := range uint64(200) {
		var lines []string
		for i, pick := range rand.New(rand.NewPCG(seed, 0)).Perm(len(networks))[:4] {
			lines = append(lines, fmt.Sprintf("all user%d %s", i, networks[pick]))
		}
		text := strings.Join(lines, ";")
		rules, err := api.ParseAccess(text)
		require.NoError(t, err)
		_, file, _ := strings.Cut(string(Config{Settings: api.Settings{Access: rules}}.accessRules()), "\n")
		written, err := api.ParseAccess(file)
		require.NoError(t, err)
		for _, address := range []string{"10.1.2.3", "10.1.9.9", "10.9.9.9", "192.0.2.1", "127.0.0.1", "fd00:1::1", "fd99::1", "2001:db8::1"} {
			client := netip.MustParseAddr(address)
			require.Equal(t, firstMatch(rules, client), firstMatch(written, StandIn(rules, client)), "%s under %s", address, text)
			require.Equal(t, firstMatch(rules, client), firstMatch(written, client), "%s under %s", address, text)
		}
	}
}

func FuzzFiles(f *testing.F) {
	sound := make([]byte, controlPrefixSize)
	binary.NativeEndian.PutUint32(sound[228:], 2<<20)
	f.Add(sound)
	f.Add([]byte("42\n/data\n0\n5432\n\n*\n 1 2\nready\n"))
	f.Fuzz(func(t *testing.T, content []byte) {
		parseLockFile(string(content))
		if state, err := parseControl(content); err == nil {
			require.LessOrEqual(t, state.segmentSize, int64(1<<30))
		}
	})
}

func TestScratchIsKnownByItsPlace(t *testing.T) {
	for _, name := range []string{"postmaster.pid", "recovery.signal", "pg_notify/0000", "base/pgsql_tmp", "base/5/pg_internal.init.42"} {
		require.True(t, IsScratch(DataDir+"/"+name), name)
	}
	for _, name := range []string{"pg_notify", "base/5/1259", "pg_logical/snapshots/0-1.snap", "pg_replslot/pg_notify/state", "pg_replslot/pgsql_tmp"} {
		require.False(t, IsScratch(DataDir+"/"+name), name)
	}
}

func TestADatabasesNameIsNotALocale(t *testing.T) {
	row := "\x00shop_US\x00\x00app_PROD\x00\x00\x19en_US.UTF-8\x17de_DE@euro1\x00"
	require.Equal(t, []string{"en_US.UTF-8", "de_DE@euro"}, shortTexts([]byte(row), localeReference))
}
