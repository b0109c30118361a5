package io.unitycatalog.spark;

import io.unitycatalog.client.ApiClient;
import io.unitycatalog.client.ApiException;
import io.unitycatalog.client.api.SchemasApi;
import io.unitycatalog.client.api.TablesApi;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import org.apache.spark.sql.catalyst.analysis.NoSuchNamespaceException;
import org.apache.spark.sql.connector.catalog.DelegatingCatalogExtension;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.TableCatalogCapability;
import org.apache.spark.sql.delta.catalog.DeltaCatalog;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/**
 * Stands in for Unity Catalog's Spark connector, under the name by which Delta recognises that.
 *
 * <p>The connector hands Delta tables to Delta's catalog, which loads, creates, replaces and commits
 * through a client of its own. All that is left to do here is to ask the server what exists.
 */
public class UCSingleCatalog extends DeltaCatalog {
  @Override
  public void initialize(String name, CaseInsensitiveStringMap options) {
    var client = new ApiClient();
    client.updateBaseUri(options.get("uri") + "/api/2.1/unity-catalog");
    setDelegateCatalog(new Names(name, client));
    super.initialize(name, options);
  }

  static class Names extends DelegatingCatalogExtension {
    private final String catalog;
    private final ApiClient client;

    Names(String catalog, ApiClient client) {
      this.catalog = catalog;
      this.client = client;
    }

    @Override
    public String name() {
      return catalog;
    }

    @Override
    public String[] defaultNamespace() {
      return new String[0];
    }

    @Override
    public Set<TableCatalogCapability> capabilities() {
      return Set.of();
    }

    @Override
    public void invalidateTable(Identifier table) {}

    @Override
    public boolean tableExists(Identifier table) {
      String name = fullName(table.namespace()) + "." + table.name();
      return exists(() -> new TablesApi(client).getTable(name, true, true));
    }

    @Override
    public boolean namespaceExists(String[] schema) {
      return exists(() -> new SchemasApi(client).getSchema(fullName(schema)));
    }

    @Override
    public Map<String, String> loadNamespaceMetadata(String[] schema)
        throws NoSuchNamespaceException {
      if (!namespaceExists(schema)) {
        throw new NoSuchNamespaceException(schema);
      }
      return Map.of();
    }

    private String fullName(String[] schema) {
      return catalog + "." + String.join(".", schema);
    }

    private static boolean exists(Callable<?> request) {
      try {
        return request.call() != null;
      } catch (Exception error) {
        if (error instanceof ApiException refusal && refusal.getCode() == 404) {
          return false;
        }
        throw new IllegalStateException(error);
      }
    }
  }
}
