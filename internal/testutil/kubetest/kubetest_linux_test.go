package kubetest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/internal/testutil/kubetest"
)

func TestKubernetesStandIn(t *testing.T) {
	if !kubetest.Enter(t) {
		return
	}
	ns := kubetest.New(t, map[string]string{"empty": t.TempDir()}).Namespace(t, "test")
	ns.Shell(`kubectl create secret generic words --from-literal=first=hello; kubectl apply -f testdata/pod.yaml`)

	ns.Await(`process 1 of user 1000 on host has hello from pod, \$\(WORD\) and \$\(UNSET\)`)
	ns.Await(`10\.244\.0\.2 +host\.service\.test\.svc\.cluster\.local`)
	ns.Await("failed its liveness probe")
	ns.Await("terminated")
	ns.Await(`exited with 3`)
	ns.Await("process 1")
	ns.Shell(`kubectl wait --for=jsonpath='{.status.containerStatuses[0].restartCount}'=1 pod/pod`)
	assert.Equal(t, "false", ns.Shell(`kubectl get pod pod -o=jsonpath='{.status.containerStatuses[0].ready}'`))
	assert.Empty(t, ns.Shell(`kubectl delete pod pod --timeout=1m >&2; kubectl get pods -o=name`))
}
