package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"holdfast/internal/controller/catalog"
	"holdfast/internal/transfer"
)

func newImportCommand() *cobra.Command {
	var shape tenantShape
	var from, postgresBin string
	var cutOver bool
	cmd := administer("import NAME --from URL|DIR", "Bring an existing PostgreSQL in", cobra.MatchAll(cobra.ExactArgs(1), tenantOnly), func(s session, args []string) error {
		name := catalog.CleanName(args[0])
		socket := filepath.Join(string(s.dir), "import-"+name)
		if from == "" && cutOver {
			if err := transfer.CutOver(s.ctx, socket); err != nil {
				return err
			}
			return s.tellServing(name)
		} else if from == "" {
			return errors.New("give --from to start an import, or --cutover to end one that is following")
		}
		request, err := shape.request(name)
		if err != nil {
			return err
		}
		bar := newProgress(s.cmd, name, true)
		defer bar.finish()
		options := transfer.ImportOptions{
			Tenant: request, From: from, PostgresBin: postgresBin, Progress: bar.show,
			Notice: func(text string) { bar.finish(); fmt.Fprintln(s.cmd.ErrOrStderr(), text) },
		}
		if !cutOver {
			options.Control = socket
		}
		if err := transfer.Import(s.ctx, s.Client, options); err != nil {
			return err
		}
		bar.finish()
		return s.tellServing(name)
	})
	cmd.Long = `Bring an existing PostgreSQL in, with its roles and settings.

From a stopped data directory, it copies the files and starts the tenant. From the URL of a
running server, it copies it and then follows it as a standby, in the foreground. Stop the
writers, then cut over from another terminal. An import that is interrupted leaves nothing behind.`
	cmd.Example = "  holdfast tenant import shop --from /var/lib/postgresql/15/main\n" +
		"  holdfast tenant import shop --from postgresql://postgres@old.example.com\n  holdfast tenant import shop --cutover"
	shape.addFlags(cmd)
	cmd.Flags().StringVar(&from, "from", "", "a stopped data directory, or a superuser's URL (its password may be in $PGPASSWORD or ~/.pgpass)")
	cmd.Flags().BoolVar(&cutOver, "cutover", false, "end an import that is following; with --from, as soon as it has caught up")
	cmd.Flags().StringVar(&postgresBin, "pg-bin", os.Getenv("HOLDFAST_PG_BIN"), "directory of PostgreSQL's programs on this machine")
	return cmd
}

func newExportCommand() *cobra.Command {
	var postgresBin string
	cmd := administer("export BRANCH DIR", "Write a data directory that plain PostgreSQL starts", cobra.ExactArgs(2), func(s session, args []string) error {
		bar := newProgress(s.cmd, catalog.CleanName(args[0]), true)
		err := transfer.Export(s.ctx, s.Client, args[0], args[1], postgresBin, bar.show)
		if bar.finish(); err != nil {
			return err
		}
		return tell(s, map[string]string{"directory": absolute(args[1])}, "Wrote %s. Start it, as its owner, with: pg_ctl -D %s start", args[1], shellQuote(args[1]))
	})
	cmd.Flags().StringVar(&postgresBin, "pg-bin", os.Getenv("HOLDFAST_PG_BIN"), "directory of PostgreSQL's programs on this machine")
	return cmd
}
