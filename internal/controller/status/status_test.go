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
