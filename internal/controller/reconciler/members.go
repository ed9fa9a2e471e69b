package reconciler

import (
	"cmp"
	"fmt"
	"slices"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/controller/scheduler"
	"holdfast/internal/id"
)

// keepMembers gives new logs their founders, notes finished changes, and replaces lost members.
func (p *pass) keepMembers() {
	for i := range p.state.Branches {
		if branch := p.state.Branches[i]; branch.HasLog() && p.keepMembersOf(&branch) {
			p.record.Branches = append(p.record.Branches, branch)
		}
	}
}

func (p *pass) keepMembersOf(branch *catalog.Branch) bool {
	count := p.state.Tenant(branch.Tenant).Safekeepers
	if len(branch.Founders) == 0 {
		var founders []id.Member
		for len(founders) < count {
			node := p.scheduler().Member(founders, scheduler.Unfit, false)
			if node == nil || len(founders) < catalog.Majority(count) && p.fitness(node, api.SafekeeperRole) == scheduler.Unfit {
				return false
			}
			founders = append(founders, node.Member())
		}
		branch.Founders, branch.Members, branch.Wanted = founders, founders, founders
		return true
	}
	report := p.reportOf(branch.Primary).Primaries[branch.ID]
	if report.Term == branch.Term && len(report.Members) > 0 && report.MembersSince > branch.MembersSince && !id.SameMembers(report.Members, branch.Members) {
		branch.Members, branch.MembersSince = report.Members, report.MembersSince
		name := p.branchName(branch)
		p.record.Note(api.MembersChanged, name, fmt.Sprintf("the safekeepers of %s are now %s", name, catalog.JoinNodes(id.NodesOf(branch.Members))))
		return true
	}
	wanted := p.healthyMembers(branch.Wanted, count, false)
	changed := !id.SameMembers(wanted, branch.Wanted)
	branch.Wanted = wanted
	return changed
}

// healthyMembers returns count members, as many as possible from the present ones. One that is
// gone stays until another can take its place.
func (p *pass) healthyMembers(present []id.Member, count int, voters bool) []id.Member {
	if len(present) == count && !slices.ContainsFunc(present, p.gone) {
		return present
	}
	var members, gone []id.Member
	for _, member := range present {
		if p.gone(member) {
			gone = append(gone, member)
		} else {
			members = append(members, member)
		}
	}
	// If some must go, it is those that are away.
	slices.SortStableFunc(members, func(a, b id.Member) int { return cmp.Compare(p.silence(a.Node), p.silence(b.Node)) })
	for len(members) < count {
		node := p.scheduler().Member(members, scheduler.Reluctant, voters)
		if node == nil {
			break
		}
		members = append(members, node.Member())
	}
	for _, member := range gone {
		if !slices.Contains(id.NodesOf(members), member.Node) {
			members = append(members, member)
		}
	}
	if len(members) < count {
		return present
	}
	return members[:count]
}

// gone reports whether a member should be replaced.
func (p *pass) gone(member id.Member) bool {
	node := p.state.Node(member.Node)
	if node == nil {
		return slices.Contains(p.state.Removed, member.Node) || p.silence(member.Node) > p.Grace
	}
	faulty := p.faultSince[member.Node] != 0 && p.since(p.faultSince[member.Node]) > p.Grace
	return node.Incarnation != 0 && node.Disk != member.Disk || node.Policy == api.Removing || p.silence(member.Node) > p.Grace || faulty
}
