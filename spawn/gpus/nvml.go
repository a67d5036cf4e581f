//go:build cgo && linux

package gpus

import (
	"fmt"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

var (
	nvmlTurn    sync.Mutex // go-nvml changes its globals as it loads and unloads
	nvmlLibrary = nvml.New()
)

// fromNVML returns the GPUs that this process may manage, whatever
// CUDA_VISIBLE_DEVICES says, or none if there is no NVML.
func fromNVML() ([]GPU, error) {
	nvmlTurn.Lock()
	defer nvmlTurn.Unlock()
	switch result := nvmlLibrary.Init(); result {
	case nvml.SUCCESS:
		defer nvmlLibrary.Shutdown() //nolint:errcheck // the answer is complete by then
	case nvml.ERROR_LIBRARY_NOT_FOUND, nvml.ERROR_DRIVER_NOT_LOADED:
		return nil, nil
	default:
		return nil, fmt.Errorf("starting NVML: %w", result)
	}
	driver, result := nvmlLibrary.SystemGetDriverVersion()
	if result != nvml.SUCCESS {
		return nil, fmt.Errorf("asking NVML for the driver's version: %w", result)
	}
	count, result := nvmlLibrary.DeviceGetCount()
	if result != nvml.SUCCESS {
		return nil, fmt.Errorf("asking NVML for the number of GPUs: %w", result)
	}
	var gpus []GPU
	for i := range count {
		switch g, result := describe(i); result {
		case nvml.SUCCESS:
			g.Driver = driver
			gpus = append(gpus, g)
		case nvml.ERROR_NO_PERMISSION, nvml.ERROR_NOT_SUPPORTED:
			// It is another job's, or has no memory of its own. CUDA's description, if any, stands.
		default:
			return nil, fmt.Errorf("asking NVML about its GPU %d: %w", i, result)
		}
	}
	return gpus, nil
}

func describe(i int) (GPU, nvml.Return) {
	g := GPU{Index: -1}
	device, result := nvmlLibrary.DeviceGetHandleByIndex(i)
	if result == nvml.SUCCESS {
		g.Name, result = device.GetName()
	}
	if result == nvml.SUCCESS {
		g.UUID, result = device.GetUUID()
	}
	if result == nvml.SUCCESS {
		var memory nvml.Memory
		memory, result = device.GetMemoryInfo()
		g.Memory = memory.Total
	}
	return g, result
}
