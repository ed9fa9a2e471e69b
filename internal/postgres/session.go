package postgres

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"holdfast/internal/unixsocket"
)

// maxSurveyed bounds the databases that Libraries looks into.
const maxSurveyed = 200

// connect opens a session as Holdfast's superuser, over the Unix socket in dir.
func (s *Server) connect(ctx context.Context, dir, database string) (*pgx.Conn, error) {
	config, err := pgx.ParseConfig(fmt.Sprintf("host=%s port=%d sslmode=disable target_session_attrs=any", dir, s.config.Port))
	if err != nil {
		return nil, err
	}
	config.User, config.Database, config.DefaultQueryExecMode = s.config.User, database, pgx.QueryExecModeSimpleProtocol
	// A database's owner chooses its search path, and must not get a superuser to run their functions.
	config.RuntimeParams = map[string]string{
		"application_name": "holdfast", "search_path": "pg_catalog", "client_encoding": "UTF8", "standard_conforming_strings": "on", "statement_timeout": "0",
	}
	return pgx.ConnectConfig(ctx, config)
}

func (s *Server) column(ctx context.Context, database, query string) ([]string, error) {
	conn, err := unixsocket.Through(s.config.runPath(socketDir), func(dir string) (*pgx.Conn, error) { return s.connect(ctx, dir, database) })
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	rows, _ := conn.Query(ctx, query)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// ask runs a query for which any database will do. Users may drop either of these two.
func (s *Server) ask(ctx context.Context, query string) ([]string, error) {
	column, err := s.column(ctx, "postgres", query)
	if errors.As(err, new(*pgconn.ConnectError)) {
		return s.column(ctx, "template1", query)
	}
	return column, err
}

// Checkpoint writes out all that a shutdown or a recovery would otherwise have to.
func (s *Server) Checkpoint(ctx context.Context) error {
	_, err := s.ask(ctx, "CHECKPOINT")
	return err
}

// Sessions returns the address and port of each client that has logged in over TCP.
func (s *Server) Sessions(ctx context.Context) ([]string, error) {
	// Until then a backend has no row or no state, or from PostgreSQL 18 on this one.
	return s.ask(ctx, `SELECT host(client_addr) || ':' || client_port FROM pg_stat_activity WHERE client_addr IS NOT NULL AND state <> 'starting'`)
}

// PendingRestart returns the parameters whose new values wait for a restart.
func (s *Server) PendingRestart(ctx context.Context) ([]string, error) {
	// pg_settings.pending_restart is set only in sessions that were there for the reload.
	return s.ask(ctx, `SELECT DISTINCT name FROM pg_file_settings JOIN pg_settings s USING (name)
		WHERE error IS NOT NULL AND context = 'postmaster' AND source <> 'command line'
		UNION SELECT name FROM pg_settings WHERE pending_restart ORDER BY 1`)
}

// Queries that list the databases, but for those half dropped, and the libraries that one uses.
const (
	DatabasesQuery = `SELECT datname::text FROM pg_database WHERE datallowconn AND datconnlimit <> -2 ORDER BY oid`
	LibrariesQuery = `SELECT DISTINCT probin FROM pg_proc WHERE probin IS NOT NULL
		UNION SELECT unnest(string_to_array(current_setting('shared_preload_libraries'), ','))`
)

// LibraryNames returns, in order, the modules that the paths from LibrariesQuery stand for.
func LibraryNames(paths []string) []string {
	names := []string{}
	for _, name := range paths {
		if name = strings.TrimSuffix(path.Base(strings.Trim(name, `" `)), ".so"); name != "." {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Libraries returns the installation's modules that the databases use.
func (s *Server) Libraries(ctx context.Context) ([]string, error) {
	databases, err := s.ask(ctx, DatabasesQuery)
	var paths []string
	for _, database := range databases[:min(len(databases), maxSurveyed)] {
		some, failure := s.column(ctx, database, LibrariesQuery)
		paths, err = append(paths, some...), errors.Join(err, failure)
	}
	// One that this node lacks as well must not keep the branch from every node.
	return slices.DeleteFunc(LibraryNames(paths), func(name string) bool { return !slices.Contains(s.config.Installation.Libraries, name) }), err
}
