package transfer

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"holdfast/internal/api"
	"holdfast/internal/postgres"
)

// server is a running PostgreSQL.
type server struct {
	ImportOptions
	config      *pgx.ConnConfig
	program     string
	segmentSize int64
	// stream holds the temporary slot from before the copy until the cut-over.
	stream *pgconn.PgConn
}

func (s *server) close() {
	if s.stream != nil {
		_ = s.stream.Conn().Close()
	}
}

func (s *server) column(ctx context.Context, database, query string) ([]string, error) {
	config := s.config.Copy()
	config.Database, config.RuntimeParams["search_path"] = cmp.Or(database, config.Database, "postgres"), "pg_catalog"
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("reach the source: %w", err)
	}
	defer conn.Close(ctx)
	rows, _ := conn.Query(ctx, query)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("examine the source, which takes a superuser: %w", err)
	}
	return values, nil
}

const unloggedQuery = `SELECT oid::regclass::text FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r' AND pg_relation_size(oid) > 0`

func (s *server) survey(ctx context.Context) (found survey, err error) {
	if s.config, err = pgx.ParseConfig(s.From); err != nil {
		return found, err
	}
	ask := func(database, query string) (values []string) {
		if err == nil {
			values, err = s.column(ctx, database, query)
		}
		return values
	}
	for _, numbers := range ask("", `SELECT current_setting('server_version_num')::int / 10000 || ' ' || setting FROM pg_settings WHERE name = 'wal_segment_size'`) {
		_, _ = fmt.Sscan(numbers, &found.version, &found.segmentSize)
		s.segmentSize, err = found.segmentSize, checkVersion(found.version)
	}
	for range ask("", `SELECT '' WHERE pg_is_in_recovery()`) {
		err = errors.New("the source is a standby, which may lack commits at the cut-over; name its primary")
	}
	for range ask("", `SELECT '' WHERE NOT current_setting('full_page_writes')::bool`) {
		err = errors.New("the source has full_page_writes off, so its WAL could not repair a page that is torn here; turn it on for the import")
	}
	for _, location := range ask("", `SELECT l FROM (SELECT pg_tablespace_location(oid) l FROM pg_tablespace) t WHERE l LIKE '/%'`) {
		err = errTablespace(location)
	}
	inFiles := ask("", `SELECT lower(name) || '=' || setting FROM pg_file_settings WHERE setting IS NOT NULL ORDER BY seqno`)
	for _, line := range append(inFiles, ask("", `SELECT lower(name) || '=' || setting FROM pg_settings WHERE source = 'command line'`)...) {
		name, value, _ := strings.Cut(line, "=")
		found.parameters = append(found.parameters, api.Parameter{Name: name, Value: value})
	}
	// Since version 16 the rules may come from several files, so line numbers do not order them.
	for _, rule := range ask("", `SELECT concat_ws(' ', type, array_to_string(database, ','), array_to_string(user_name, ','),
		CASE WHEN netmask IS NULL THEN address ELSE address || '/' || (SELECT min(n) FROM generate_series(0, masklen(netmask::inet)) n
			WHERE host(netmask(set_masklen(netmask::inet, n))) = host(netmask::inet)) END, auth_method, array_to_string(options, ' '))
		FROM pg_hba_file_rules() WITH ORDINALITY ORDER BY ordinality`) {
		found.addAccess(rule)
	}
	found.locales = ask("", `SELECT datcollate::text FROM pg_database UNION SELECT datctype FROM pg_database`)
	for _, database := range ask("", postgres.DatabasesQuery) {
		found.libraries = append(found.libraries, ask(database, postgres.LibrariesQuery)...)
		if tables := ask(database, unloggedQuery); len(tables) > 0 {
			err = fmt.Errorf("database %s has unlogged tables, whose rows a running server does not hand out: %.500s; "+
				"ALTER TABLE ... SET LOGGED or TRUNCATE them, or import the stopped directory", database, strings.Join(tables, ", "))
		}
	}
	if found.libraries = postgres.LibraryNames(found.libraries); err == nil {
		s.program, err = baseBackupProgram(s.PostgresBin, found.version)
	}
	return found, err
}

var backupStart = regexp.MustCompile(`START WAL LOCATION: (\S+) \(file ([0-9A-F]{8})`)

func (s *server) send(ctx context.Context, u *uploader) (err error) {
	config := s.config.Config.Copy()
	config.RuntimeParams["replication"] = "true"
	// The connection is idle during the copy, and waits for every batch after that.
	config.RuntimeParams["wal_sender_timeout"], config.RuntimeParams["idle_session_timeout"] = "10min", "0"
	if s.stream, err = pgconn.ConnectConfig(ctx, config); err != nil {
		return fmt.Errorf("open a replication connection to the source: %w", err)
	}
	slot := fmt.Sprintf("holdfast_import_%x", rand.Uint64())
	if _, err := s.stream.Exec(ctx, "CREATE_REPLICATION_SLOT "+slot+" TEMPORARY PHYSICAL RESERVE_WAL").ReadAll(); err != nil {
		return fmt.Errorf("reserve the source's WAL: %w", err)
	}
	var label bytes.Buffer
	copyFiles := func(archive io.Reader) error { return cmp.Or(u.begin(ctx), sendArchive(ctx, u, archive, &label)) }
	if err := runBaseBackup(ctx, s.program, s.From, copyFiles, s.Progress, "--pgdata=-", "--format=tar", "--wal-method=none"); err != nil {
		return err
	}
	start := backupStart.FindSubmatch(label.Bytes())
	if start == nil {
		return errors.New("the source's backup has no label")
	}
	position, err := pglogrepl.ParseLSN(string(start[1]))
	timeline, _ := strconv.ParseInt(string(start[2]), 16, 32)
	if err != nil {
		return err
	}
	f := follower{server: s, uploader: u, timeline: int32(timeline), position: position - position%pglogrepl.LSN(s.segmentSize)}
	return f.follow(ctx, slot)
}

func sendArchive(ctx context.Context, u *uploader, archive io.Reader, label *bytes.Buffer) error {
	for files := tar.NewReader(archive); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch name := path.Clean(header.Name); {
		case header.Typeflag == tar.TypeDir:
			err = u.add(ctx, api.FilePart{Path: name, Dir: true})
		case name == "backup_label":
			err = u.addFile(ctx, name, header.Size, io.TeeReader(files, label))
		case header.Typeflag == tar.TypeReg:
			err = u.addFile(ctx, name, header.Size, files)
		}
		if err != nil {
			return err
		}
	}
}
