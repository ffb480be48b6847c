# Scrapes the Compose file's containers. For other hosts, change the names; the rules and the
# dashboard need only that every target of one pool has the same `pool` label.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

scrape_configs:
  - job_name: moegate
    dns_sd_configs:
      - names: [router, expert-0, expert-1]
        type: A
        port: 7071
        refresh_interval: 5s
    relabel_configs:
      - {target_label: pool, replacement: demo}

  # It has no targets unless the `serve` profile is on. A front end that has an API key also needs
  # `authorization: {credentials_file: FILE}`, and with TLS, `scheme` and `tls_config`.
  - job_name: moegate-serve
    dns_sd_configs:
      - names: [serve]
        type: A
        port: 8000
        refresh_interval: 15s
    relabel_configs:
      - {target_label: pool, replacement: demo}
