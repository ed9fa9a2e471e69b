package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"holdfast/internal/dashboard"
)

func newDashboardCommand() *cobra.Command {
	var port uint16
	cmd := administer("dashboard", "Serve the read-only dashboard on this machine", cobra.NoArgs, func(s session, _ []string) error {
		link, stop, err := dashboard.Serve(fmt.Sprint("127.0.0.1:", port), s.Client)
		if err != nil {
			return err
		}
		defer stop()
		err = tell(s, map[string]string{"url": link}, "%s", link)
		<-s.ctx.Done()
		return err
	})
	cmd.Flags().Uint16Var(&port, "port", 0, "port on 127.0.0.1 (default: any)")
	return cmd
}
