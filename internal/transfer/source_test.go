package transfer

import (
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
)

func TestAccessRulesAreKeptOrReported(t *testing.T) {
	var found survey
	found.addAccess("local all all peer\n# once; all all all\nhostssl \\\n shop web 10.0.0.0/8 md5 # office; ask first\n" +
		"include_dir hba.d\nhost  all all all trust\n")
	require.Equal(t, []api.AccessRule{{Type: "hostssl", Databases: "shop", Users: "web", Network: "10.0.0.0/8", Method: "md5"}}, found.access)
	require.Equal(t, []string{"include_dir hba.d", "host all all all trust"}, found.unported)
}

func TestNoPartOfAPasswordIsAnArgument(t *testing.T) {
	for given, want := range map[string]string{
		"postgresql://me:secret@db/shop":            "postgresql://me@db/shop",
		"postgres://db/shop?password=secret&port=1": "postgres://db/shop?port=1",
		"postgres://db/shop?port=1&password=secret": "postgres://db/shop?port=1",
		`host=db password=se&c\ ret port=1`:         "host=db  port=1",
		`password = 'se\'c ret' host=db`:            " host=db",
	} {
		require.Equal(t, want, withoutPassword(given))
	}
}
