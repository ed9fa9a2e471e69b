package cli

import (
	"github.com/spf13/cobra"

	"holdfast/internal/node/admin"
)

func newURLCommand() *cobra.Command {
	var direct, verify bool
	cmd := administer("url BRANCH", "Print a connection URL that lists every node", cobra.ExactArgs(1), func(s session, args []string) error {
		options := admin.URLOptions{Direct: direct}
		if verify {
			options.Trust = s.dir.TrustPath()
		}
		url, err := s.URL(s.ctx, args[0], options)
		if err != nil {
			return err
		}
		return tell(s, map[string]string{"url": url}, "%s", url)
	})
	cmd.Flags().BoolVar(&direct, "direct", false, "list PostgreSQL's own addresses; a deposed primary may then answer with stale rows")
	cmd.Flags().BoolVar(&verify, "verify-full", false, "have the client verify the server against the cluster's ca.crt")
	return cmd
}
