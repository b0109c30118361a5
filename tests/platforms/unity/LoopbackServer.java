import com.linecorp.armeria.common.SessionProtocol;
import com.linecorp.armeria.server.Server;
import com.linecorp.armeria.server.ServerPort;
import io.unitycatalog.server.UnityCatalogServer;
import io.unitycatalog.server.utils.ServerProperties;
import java.lang.reflect.Field;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.Properties;

/** Unity Catalog's server, which has no setting for its address, with its data in memory. */
public class LoopbackServer {
  public static void main(String[] arguments) throws Exception {
    int port = Integer.parseInt(arguments[0]);
    var settings = new ServerProperties(new Properties());
    var catalog = UnityCatalogServer.builder().port(port).serverProperties(settings).build();
    var server = (Server) field(catalog, "server").get(catalog);
    var config = field(server.config(), "delegate").get(server.config());
    var loopback = new ServerPort(new InetSocketAddress("127.0.0.1", port), SessionProtocol.HTTP);
    field(config, "ports").set(config, List.of(loopback));
    if (!server.config().ports().equals(List.of(loopback))) {
      throw new IllegalStateException("The server would listen on " + server.config().ports());
    }
    catalog.start();
    server.blockUntilShutdown();
  }

  private static Field field(Object owner, String name) throws NoSuchFieldException {
    Field field = owner.getClass().getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }
}
