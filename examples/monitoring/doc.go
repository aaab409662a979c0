// Package monitoring holds Prometheus alerts (alerts.yml) and a Grafana dashboard
// (dashboard.json) for Tillhook's metrics, to copy and adapt. Its tests run the
// alerts through promtool, and check that all they name is really exported.
package monitoring
