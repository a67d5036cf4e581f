package kubetest

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
)

type metadata struct {
	Name, Namespace, UID       string
	Labels, Annotations        map[string]string
	DeletionGracePeriodSeconds *int // set once it is being deleted
}

// podObject is what the kubelet reads of a pod.
type podObject struct {
	Metadata metadata
	Spec     struct {
		NodeName, Hostname, Subdomain, RestartPolicy string
		TerminationGracePeriodSeconds                int
		SecurityContext                              struct{ RunAsUser, RunAsGroup int }
		Containers                                   []container
		InitContainers, Volumes                      json.RawMessage
	}
}

type container struct {
	Name, Image                      string
	Command, Args                    []string
	Env                              []variable
	ReadinessProbe, LivenessProbe    *probe
	EnvFrom, Lifecycle, StartupProbe json.RawMessage
}

type variable struct {
	Name, Value string
	ValueFrom   *struct {
		SecretKeyRef *struct{ Name, Key string }
		FieldRef     *struct{ FieldPath string }
	}
}

type probe struct {
	TCPSocket                                                            *struct{ Port int }
	InitialDelaySeconds, PeriodSeconds, TimeoutSeconds, FailureThreshold int
}

// check refuses a pod that the stand-in would run otherwise than a kubelet does.
func (o *podObject) check() error {
	c := o.Spec.Containers[0]
	notTCP := func(p *probe) bool { return p != nil && p.TCPSocket == nil }
	if len(o.Spec.Containers) > 1 || len(c.Command) == 0 || notTCP(c.ReadinessProbe) || notTCP(c.LivenessProbe) ||
		len(slices.Concat(o.Spec.InitContainers, o.Spec.Volumes, c.EnvFrom, c.Lifecycle, c.StartupProbe)) > 0 {
		return errors.New("the stand-in runs one container with a command and tcpSocket probes, and knows no volumes, envFrom, hooks or startup probes")
	}
	return nil
}

// environment returns the variables of the pod's container.
func (p *pod) environment() (map[string]string, error) {
	vars := map[string]string{"KUBERNETES_SERVICE_HOST": "10.96.0.1", "KUBERNETES_SERVICE_PORT": "443"}
	for _, v := range p.container.Env {
		value, err := p.valueOf(v, vars)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", v.Name, err)
		}
		vars[v.Name] = value
	}
	return vars, nil
}

func (p *pod) valueOf(v variable, earlier map[string]string) (string, error) {
	switch from := v.ValueFrom; {
	case from == nil:
		return expand(v.Value, earlier), nil
	case from.SecretKeyRef != nil:
		encoded, err := p.kubectl("get", "secret", from.SecretKeyRef.Name, "--allow-missing-template-keys=false", "-o=jsonpath={.data."+from.SecretKeyRef.Key+"}")
		if err != nil {
			return "", err
		}
		value, err := base64.StdEncoding.DecodeString(encoded)
		return string(value), err
	case from.FieldRef != nil:
		if value, known := p.fields()[from.FieldRef.FieldPath]; known {
			return value, nil
		}
	}
	return "", errors.New("the stand-in does not know this source")
}

// fields returns what a fieldRef may name.
func (p *pod) fields() map[string]string {
	m := p.Metadata
	fields := map[string]string{
		"metadata.name": m.Name, "metadata.namespace": m.Namespace, "metadata.uid": m.UID,
		"spec.nodeName": p.Spec.NodeName, "status.podIP": p.addr, "status.hostIP": nodeAddr,
	}
	for kind, values := range map[string]map[string]string{"labels": m.Labels, "annotations": m.Annotations} {
		for key, value := range values {
			fields["metadata."+kind+"['"+key+"']"] = value
		}
	}
	return fields
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces $(NAME) if that is set, and $$ with $.
func expand(text string, vars map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, set := vars[match[2:len(match)-1]]; set {
			return value
		}
		return match
	})
}
