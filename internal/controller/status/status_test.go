package status_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/controller/status"
	"holdfast/internal/id"
)

// A rolling restart goes on to the next node once the status has no warning.
func TestASilentNodeIsAWarningBeforeItIsOffline(t *testing.T) {
	view := status.View{
		Observer: "n1", Controller: "n1",
		State:   &catalog.State{Nodes: []catalog.Node{{Name: "n1", State: api.Active}, {Name: "n2", State: api.Active}}},
		Reports: map[id.Node]*status.Report{"n1": {}},
	}
	require.Equal(t, []string{"node n2 does not answer"}, view.Status().Alerts)
}

func TestARecoveredBranchIsMissedWhileItIsPending(t *testing.T) {
	state := &catalog.State{
		Reign: catalog.Reign{Controller: "n1", Term: 1}, Tenants: []catalog.Tenant{{ID: 1, Name: "app"}},
		Branches: []catalog.Branch{
			{Tenant: 1, ID: 1, Stage: catalog.Retired},
			{Tenant: 1, ID: 2, Name: "main", Stage: catalog.Pending, Parent: 1, Replaces: 1},
		},
	}
	got := status.View{Observer: "n1", Controller: "n1", State: state}.Status()
	require.False(t, got.Serving)
	require.Contains(t, got.Problems, "app/main does not serve: pending")
}
