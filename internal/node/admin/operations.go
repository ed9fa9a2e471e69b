package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/id"
)

// Polling starts quickly, since most operations take milliseconds, and slows down.
const firstPoll, slowestPoll = 2 * time.Millisecond, 100 * time.Millisecond

// Await polls the status until done accepts it. It outlasts a time when no node answers.
func (c *Client) Await(ctx context.Context, done func(api.Status) bool) (api.Status, error) {
	var last api.Status
	var obstacle error
	for pause := firstPoll; ; pause = min(pause*5/4, slowestPoll) {
		begun := time.Now()
		status, err := c.Status(ctx)
		if err == nil && done(status) {
			return status, nil
		}
		if err == nil {
			last, obstacle = status, nil
			if len(status.Problems) > 0 {
				obstacle = errors.New(strings.Join(status.Problems, "\n"))
			}
		} else if ctx.Err() == nil {
			obstacle = err
		}
		select {
		case <-ctx.Done():
			return last, errors.Join(context.Cause(ctx), obstacle)
		case <-time.After(min(max(pause, time.Since(begun)), slowestPoll)):
		}
	}
}

// CreateTenant makes a tenant with a random password. Its branch serves soon after.
func (c *Client) CreateTenant(ctx context.Context, tenant api.CreateTenant) error {
	tenant.Password = rand.Text()
	return c.Submit(ctx, api.Request{CreateTenant: &tenant})
}

// URLOptions choose among the ways to reach a branch.
type URLOptions struct {
	// Direct lists PostgreSQL's own address on every compute. Its clients go around the lease
	// check, so a deposed primary may answer them with stale rows.
	Direct bool
	// Trust is the path of the authority's certificate, against which to verify PostgreSQL's.
	Trust string
}

// URL returns a libpq URL for a branch that lists every endpoint.
func (c *Client) URL(ctx context.Context, branch string, options URLOptions) (string, error) {
	credentials, err := c.Credentials(ctx, branch)
	if err != nil {
		return "", err
	}
	// Without a limit libpq would wait on a frozen host for good. Two seconds is its shortest.
	query := url.Values{"connect_timeout": {"2"}, "sslmode": {"require"}}
	if options.Trust != "" {
		query["sslmode"], query["sslrootcert"] = []string{"verify-full"}, []string{options.Trust}
	}
	hosts, port := credentials.Hosts, credentials.Port
	if options.Direct {
		hosts, port = credentials.Computes, api.DirectPort(port)
	}
	addresses := make([]string, len(hosts))
	for i, host := range hosts {
		addresses[i] = net.JoinHostPort(host, strconv.Itoa(int(port)))
	}
	return fmt.Sprintf("postgresql://%v@%s/postgres?%s", url.UserPassword(credentials.User, credentials.Password),
		strings.Join(addresses, ","), strings.ReplaceAll(query.Encode(), "+", "%20")), nil
}

// AwaitServing waits until a branch serves under a term above after.
func (c *Client) AwaitServing(ctx context.Context, name string, after id.Term) (branch api.BranchStatus, err error) {
	_, err = c.Await(ctx, func(status api.Status) bool {
		branch, _ = FindBranch(status, name)
		return branch.Serving && branch.Term > after && !branch.RestorableFrom.IsZero()
	})
	return branch, err
}

// Branch looks a branch up by its name as someone typed it, and returns it with its tenant and the status.
func (c *Client) Branch(ctx context.Context, typed string) (status api.Status, tenant api.TenantStatus, branch api.BranchStatus, err error) {
	if status, err = c.Status(ctx); err != nil {
		return status, tenant, branch, err
	}
	tenantName, _ := catalog.SplitName(typed)
	tenant, _ = FindTenant(status, tenantName)
	branch, found := FindBranch(status, typed)
	if !found {
		_, err = c.Credentials(ctx, typed) // It says what is wrong with the name.
		err = cmp.Or(err, error(api.Refuse(api.Unavailable, "%s is only just being made; try again", typed)))
	}
	return status, tenant, branch, err
}

// Switchover moves a branch's primary, and returns the branch once it serves again.
func (c *Client) Switchover(ctx context.Context, name string, to id.Node) (api.BranchStatus, error) {
	_, _, before, err := c.Branch(ctx, name)
	if err == nil {
		err = c.Submit(ctx, api.Request{Switchover: &api.Switchover{Branch: name, To: to}})
	}
	if err != nil {
		return before, err
	}
	return c.AwaitServing(ctx, name, before.Term)
}

// CheckSettings has a compute with that version of PostgreSQL, or every such compute, try some settings.
func (c *Client) CheckSettings(ctx context.Context, version int, settings api.Settings, everywhere bool) error {
	status, err := c.Status(ctx)
	if err != nil {
		return err
	}
	err = api.Refuse(api.Unfit, "no node that answers has PostgreSQL %d; install it or set pg_bin", version)
	for _, node := range status.Nodes {
		if node.Answered && slices.ContainsFunc(node.Installations, func(i api.Installation) bool { return i.Version == version }) {
			if _, err = settingsProcedure.on(ctx, c, node.Name, submitTimeout, SettingsQuery{version, settings}); err != nil || !everywhere {
				break
			}
		}
	}
	return err
}

// SetTenant has PostgreSQL's settings checked, and then stores the change.
func (c *Client) SetTenant(ctx context.Context, change api.SetTenant) error {
	_, tenant, _, err := c.Branch(ctx, change.Name)
	settings := api.Settings{Parameters: change.Parameters}
	if change.Access != nil {
		settings.Access = *change.Access
	}
	if err == nil && len(settings.Parameters)+len(settings.Access) > 0 {
		err = c.CheckSettings(ctx, tenant.PostgresVersion, settings, false)
	}
	if err != nil {
		return err
	}
	return c.Submit(ctx, api.Request{SetTenant: &change})
}

// Scrub has a node check one shard's objects in the bucket.
func (c *Client) Scrub(ctx context.Context, shard id.Shard) (report api.ScrubReport, err error) {
	err = c.insist(ctx, func(status api.Status) error {
		report, err = scrubProcedure.on(ctx, c, status.Observer, 24*time.Hour, shard)
		return err
	})
	return report, err
}

// Log merges what a branch's PostgreSQL printed on the nodes that answer, oldest first.
func (c *Client) Log(ctx context.Context, query LogQuery) ([]api.LogLine, error) {
	lists, err := logProcedure.gather(ctx, c, 0, answerTimeout, query, func([][]api.LogLine) bool { return false })
	lines := slices.Concat(lists...)
	slices.Reverse(lines)
	slices.SortStableFunc(lines, func(a, b api.LogLine) int { return a.Time.Compare(b.Time) })
	return lines[max(len(lines)-query.Count, 0):], err
}

// Send durably writes parts of an import's files, through any failover.
func (c *Client) Send(ctx context.Context, tenant string, parts []api.FilePart) error {
	return c.insist(ctx, func(status api.Status) error {
		branch, found := FindBranch(status, tenant)
		if !found {
			return api.Refuse(api.NotFound, "tenant %s is gone", tenant)
		}
		_, err := receiveProcedure.on(ctx, c, branch.Primary, 2*answerTimeout, Batch{branch.ID, parts})
		return err
	})
}

// insist repeats an attempt, with a fresh status, for as long as a failover could explain its failure.
func (c *Client) insist(ctx context.Context, attempt func(api.Status) error) (err error) {
	giveUpAt := time.Now().Add(submitTimeout)
	_, stopped := c.Await(ctx, func(status api.Status) bool {
		err = attempt(status)
		return !unavailable(err) || time.Now().After(giveUpAt)
	})
	return cmp.Or(stopped, err)
}

// FindNode returns a node's part of a status.
func FindNode(status api.Status, name id.Node) (api.NodeStatus, bool) {
	return find(status.Nodes, func(node api.NodeStatus) bool { return node.Name == name })
}

// FindTenant returns a tenant's part of a status.
func FindTenant(status api.Status, name string) (api.TenantStatus, bool) {
	return find(status.Tenants, func(tenant api.TenantStatus) bool { return tenant.Name == name })
}

// FindBranch returns the part of a status about "tenant" or "tenant/branch".
func FindBranch(status api.Status, name string) (api.BranchStatus, bool) {
	tenantName, branchName := catalog.SplitName(name)
	tenant, _ := FindTenant(status, tenantName)
	return find(tenant.Branches, func(branch api.BranchStatus) bool { return branch.Name == branchName })
}

func find[T any](items []T, matches func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		return items[i], true
	}
	return found, false
}
