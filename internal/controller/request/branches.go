package request

import (
	"math"
	"slices"
	"strings"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/id"
	"holdfast/internal/timing"
)

// maxDepth bounds a line of ancestors, each of which a read may have to search.
const maxDepth = 256

func (h handler) newBranch(tenant id.Tenant, name string) (catalog.Branch, error) {
	taken := map[uint16]bool{}
	for i := range h.state.Branches {
		taken[h.state.Branches[i].Port] = true
	}
	for port := h.basePort; port >= h.basePort && port < math.MaxUint16; port = api.DirectPort(port) + 1 {
		if !taken[port] {
			return catalog.Branch{Tenant: tenant, ID: h.state.LastBranch + 1, Name: name, Port: port}, nil
		}
	}
	return catalog.Branch{}, api.Refuse(api.Unfit, "every port from %d up has a branch; delete some", h.basePort)
}

func (h handler) createBranch(r api.CreateBranch) error {
	tenant, err := h.state.FindTenant(r.Tenant)
	if err != nil {
		return err
	}
	name, from := catalog.CleanName(r.Name), h.state.Branch(tenant.ID, r.From.Branch)
	if err := catalog.CheckName("branch", name); err != nil {
		return err
	}
	switch _, existing, _ := h.state.FindBranch(tenant.Name + "/" + name); {
	case existing != nil:
		return api.Refuse(api.Exists, "branch %s already exists", tenant.BranchName(existing))
	case from == nil || from.Stage != catalog.Live || from.Importing():
		return api.Refuse(api.Unfit, "the branch to start from is not ready, or was just deleted")
	case r.From.Term != 0 && r.From.Term != from.Term:
		return api.Refuse(api.Unfit, "%s has just got a new primary; try again", tenant.BranchName(from))
	case r.Restore && h.restoring(from):
		return api.Refuse(api.Unfit, "%s is already being restored", tenant.BranchName(from))
	}
	parent, depth := from, 0
	for ancestor := from; ancestor != nil; ancestor, depth = h.state.Branch(tenant.ID, ancestor.Parent), depth+1 {
		if parent == ancestor && r.From.Position <= ancestor.Origin && ancestor.Parent != 0 {
			parent, depth = h.state.Branch(tenant.ID, ancestor.Parent), -1 // The point is in an ancestor's log.
		}
	}
	if depth >= maxDepth {
		return api.Refuse(api.Unfit, "a branch has at most %d ancestors; export this one and import it again", maxDepth)
	}
	branch, err := h.newBranch(tenant.ID, name)
	branch.Stage, branch.Parent, branch.Origin, branch.Forked = catalog.Pending, parent.ID, r.From.Position, timing.StampOf(r.Time)
	if branch.Libraries = from.Libraries; r.Restore {
		branch.Replaces = from.ID
	}
	h.record.Branches = []catalog.Branch{branch}
	return err
}

func (h handler) restoring(branch *catalog.Branch) bool {
	return slices.ContainsFunc(h.state.BranchesOf(branch.Tenant), func(other catalog.Branch) bool {
		return other.Stage == catalog.Pending && other.Replaces == branch.ID
	})
}

func (h handler) deleteBranch(r api.DeleteBranch) error {
	tenant, found, err := h.state.FindBranch(r.Branch)
	if err != nil {
		return err
	}
	branch, name, children := *found, tenant.BranchName(found), h.state.Children(found)
	switch replaced := h.state.Branch(tenant.ID, branch.Replaces); {
	case branch.Name == catalog.MainBranch:
		return api.Refuse(api.Unfit, "%s goes only with its tenant: use `holdfast tenant delete %s`", name, tenant.Name)
	case h.restoring(found):
		return api.Refuse(api.Unfit, "%s is being restored; to cancel that, delete the branch that is pending", name)
	case h.state.Recovering(found):
		return api.Refuse(api.Unfit, "%s is still being recovered", name)
	case branch.Stage == catalog.Pending && replaced != nil:
		resumed := *replaced
		resumed.Duty = api.Serve
		h.record.Branches = []catalog.Branch{resumed}
	}
	for _, child := range children {
		// A restored branch stands on the one that it replaced, but to its users it is no child.
		if child.Replaces == 0 && child.Name != "" {
			return api.Refuse(api.Unfit, "%s has the child %s; delete that first", name, tenant.BranchName(child))
		}
	}
	if len(children) == 0 {
		h.record.DropBranches = []id.Branch{branch.ID}
	} else {
		branch.Name, branch.Stage, branch.Duty = "", catalog.Retiring, api.Fence
		h.record.Branches = append(h.record.Branches, branch)
	}
	h.record.Note(api.BranchChanged, name, "branch "+name+" is deleted")
	return nil
}

func (h handler) switchover(r api.Switchover) error {
	tenant, found, err := h.state.FindBranch(r.Branch)
	if err != nil {
		return err
	}
	branch, name := *found, tenant.BranchName(found)
	if branch.Primary.Node == "" || branch.Duty != api.Serve {
		return api.Refuse(api.Unfit, "%s has no primary to move yet", name)
	}
	to := h.scheduler().Successor(found, true)
	if r.To != "" {
		if to, err = h.takerOfWork(r.To); err != nil {
			return err
		}
	}
	switch {
	case to == nil:
		return api.Refuse(api.Unfit, "no other node can run %s; to restart it in place, use --to %s", name, branch.Primary.Node)
	case !to.Runs(tenant.PostgresVersion, branch.Libraries):
		return api.Refuse(api.Unfit, "%s needs PostgreSQL %d with the libraries [%s], which node %s lacks; install them or set pg_bin",
			name, tenant.PostgresVersion, strings.Join(branch.Libraries, " "), to.Name)
	}
	branch.Resigning, branch.Successor = "switchover", to.Name
	h.record.Branches = []catalog.Branch{branch}
	return nil
}
